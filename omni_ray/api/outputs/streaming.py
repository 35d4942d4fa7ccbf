"""Streamed responses. The status waits for the first item, so an early error sets it."""

import json
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from omni_ray.api.context import RequestContext, error_body
from omni_ray.errors import OmniError

T = TypeVar("T")
ServerSentEvent = Mapping[str, Any] | str
Events = AsyncGenerator[ServerSentEvent, None]
NamedEvent = dict[str, Any]  # its `type` is also its name in the stream
# `x-accel-buffering` keeps nginx from holding the stream back.
UNBUFFERED = {"cache-control": "no-cache", "x-accel-buffering": "no"}


class ByteStreamResponse(Response):
    """Streams bytes. An error after the first breaks the transfer, for the client to notice."""

    def __init__(self, body: AsyncGenerator[bytes, None], content_type: str) -> None:
        self._body = body
        self.status_code, self.media_type, self.background = 200, content_type, None
        self.init_headers(UNBUFFERED)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._body) as body:
            data = await anext(body, None)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while data is not None:
                if data:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
                data = await anext(body, None)
        await send({"type": "http.response.body", "body": b""})


def event_stream(context: RequestContext, events: Events, error_type: str = "error") -> Response:
    """Stream server-sent events. An error after the first is sent as the last."""

    def failure(error: OmniError) -> list[ServerSentEvent]:
        return [{"type": error_type, **error_body(error)}]

    return _event_response(context, events, failure, _line)


def named_event_stream(
    context: RequestContext,
    events: AsyncGenerator[NamedEvent, None],
    failure: Callable[[OmniError], Iterable[NamedEvent]],
) -> Response:
    """Stream events with `event:` lines. After the first, an error ends it with its `failure`."""
    return _event_response(context, events, failure, _named_lines)


def named_event(kind: str, **fields: object) -> NamedEvent:
    """An event, with any schema's object among its fields as it is now."""
    return {"type": kind} | {
        name: value.model_dump(mode="json") if isinstance(value, BaseModel) else value
        for name, value in fields.items()
    }


def _event_response(
    context: RequestContext,
    events: AsyncGenerator[T, None],
    failure: Callable[[OmniError], Iterable[T]],
    encode: Callable[[T], bytes],
) -> Response:
    events = context.service.drain.until_deadline(events)

    async def lines() -> AsyncGenerator[bytes, None]:
        async with aclosing(events):
            yield encode(await anext(events))
            try:
                async for event in events:
                    yield encode(event)
            except Exception as cause:
                yield b"".join(map(encode, failure(context.fail(cause))))

    return ByteStreamResponse(lines(), "text/event-stream")


def _named_lines(event: NamedEvent) -> bytes:
    return f"event: {event['type']}\n".encode() + _line(event)


def _line(event: ServerSentEvent) -> bytes:
    # ASCII only: some clients also split lines at U+2028.
    data = event if isinstance(event, str) else json.dumps(event, separators=(",", ":"))
    return f"data: {data}\n\n".encode()
