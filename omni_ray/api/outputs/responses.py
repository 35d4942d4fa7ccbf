"""Writes a reply in the shape of OpenAI's Responses, whole or as events."""

import asyncio
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from itertools import count
from typing import Any

from pydantic import BaseModel

from omni_ray.api.outputs.logprobs import content_logprobs
from omni_ray.api.outputs.reply import (
    FinishedReply,
    ReplyEvents,
    ReplyStart,
    ReplyTextDelta,
    end_of,
)
from omni_ray.api.outputs.streaming import NamedEvent, named_event
from omni_ray.api.schemas.chat import ContentLogprob, Function
from omni_ray.api.schemas.responses import (
    FailureCode,
    ItemStatus,
    ResponseFailure,
    ResponseFunctionCall,
    ResponseIncompleteDetails,
    ResponseObject,
    ResponseOutputMessage,
    ResponseOutputText,
    ResponsesRequest,
    ResponseTokenUsage,
)
from omni_ray.errors import OmniError
from omni_ray.messages import Stream

FAILURE_CODES: dict[int, FailureCode] = {400: "invalid_prompt", 429: "rate_limit_exceeded"}
# The events of a text have no `bytes` in their log probabilities.
WITHOUT_BYTES: Any = {"bytes": True, "top_logprobs": {"__all__": {"bytes"}}}


class ResponsesWriter:
    """The output is a message, if the reply has text, and then an item for each function call."""

    def __init__(self, body: ResponsesRequest, model: str, reply: ReplyEvents) -> None:
        self._reply = reply
        self._response = _new_response(body, model)
        self._message = ResponseOutputMessage(id=_new_id("msg"))
        self._text_place = {"item_id": self._message.id, "output_index": 0, "content_index": 0}
        self._sent: list[str] = []
        self._numbers = count()

    async def whole(self) -> str:
        end = await end_of(self._reply)
        # A long reply's log probabilities take too long for the event loop.
        return await asyncio.to_thread(lambda: self._finished(end).model_dump_json())

    async def events(self) -> Stream[NamedEvent]:
        async with aclosing(self._reply) as reply:
            async for part in reply:
                events: list[NamedEvent] = []
                if isinstance(part, ReplyStart):
                    kinds = ("response.created", "response.in_progress")
                    events += [named_event(kind, response=self._response) for kind in kinds]
                elif isinstance(part, ReplyTextDelta):
                    events += self._text_events(part)
                elif isinstance(part, FinishedReply):
                    events += await asyncio.to_thread(list, self._closing_events(part))
                for event in events:
                    yield self._numbered(event)

    def failure(self, error: OmniError) -> list[NamedEvent]:
        """The last events of a stream that fails. Clients differ in which of them they watch."""
        code = FAILURE_CODES.get(error.status, "server_error")
        failed = self._response.model_copy()
        failed.status, failed.error = "failed", ResponseFailure(code=code, message=error.message)
        if self._sent:
            part = ResponseOutputText(text="".join(self._sent))
            failed.output = [self._message_with(part, "incomplete")]
        return [
            self._numbered(
                named_event("error", code=code, message=error.message, param=error.param)
            ),
            self._numbered(named_event("response.failed", response=failed)),
        ]

    def _numbered(self, event: NamedEvent) -> NamedEvent:
        return event | {"sequence_number": next(self._numbers)}

    def _text_events(self, delta: ReplyTextDelta) -> Iterator[NamedEvent]:
        place = self._text_place
        if not self._sent:
            yield named_event("response.output_item.added", output_index=0, item=self._message)
            yield named_event("response.content_part.added", **place, part=ResponseOutputText())
        self._sent.append(delta.text)
        logprobs = _without_bytes(content_logprobs(delta.logprobs))
        yield named_event(
            "response.output_text.delta", **place, delta=delta.text, logprobs=logprobs
        )

    def _closing_events(self, end: FinishedReply) -> Iterator[NamedEvent]:
        response = self._finished(end)
        for index, item in enumerate(response.output):
            if isinstance(item, ResponseOutputMessage):
                yield from self._text_ending(item.content[0])
            else:
                yield from _call_events(index, item)
            yield named_event("response.output_item.done", output_index=index, item=item)
        yield named_event(f"response.{response.status}", response=response)

    def _text_ending(self, part: ResponseOutputText) -> Iterator[NamedEvent]:
        place, logprobs = self._text_place, _without_bytes(part.logprobs)
        yield named_event("response.output_text.done", **place, text=part.text, logprobs=logprobs)
        yield named_event("response.content_part.done", **place, part=part)

    def _finished(self, end: FinishedReply) -> ResponseObject:
        response = self._response.model_copy(update={"output": []})
        status: ItemStatus = "incomplete" if end.finish_reason == "length" else "completed"
        response.status = status
        if status == "completed":
            response.completed_at = int(time.time())
        else:
            response.incomplete_details = ResponseIncompleteDetails()
        if end.text is not None:
            part = ResponseOutputText(text=end.text, logprobs=content_logprobs(end.logprobs))
            response.output.append(self._message_with(part, status))
        response.output += (
            ResponseFunctionCall(id=_new_id("fc"), call_id=call.id, **dict(call.function))
            for call in end.tool_calls
        )
        prompt, output = end.prompt_tokens, end.output_tokens
        response.usage = ResponseTokenUsage(
            input_tokens=prompt, output_tokens=output, total_tokens=prompt + output
        )
        return response

    def _message_with(self, part: ResponseOutputText, status: ItemStatus) -> ResponseOutputMessage:
        return ResponseOutputMessage(id=self._message.id, status=status, content=[part])


def _call_events(index: int, call: ResponseFunctionCall) -> Iterator[NamedEvent]:
    """A call is known only once it is whole, so its arguments are one delta."""
    begun = call.model_copy(update={"arguments": "", "status": "in_progress"})
    place = {"item_id": call.id, "output_index": index}
    yield named_event("response.output_item.added", output_index=index, item=begun)
    yield named_event("response.function_call_arguments.delta", **place, delta=call.arguments)
    yield named_event("response.function_call_arguments.done", **place, arguments=call.arguments)


def _new_response(body: ResponsesRequest, model: str) -> ResponseObject:
    text_format, choice = body.text.format, body.tool_choice
    shown = None if text_format.type == "json_schema" else {"type"}
    return ResponseObject(
        id=_new_id("resp"),
        created_at=int(time.time()),
        model=model,
        instructions=body.instructions,
        max_output_tokens=body.max_output_tokens,
        temperature=body.temperature,
        top_p=body.top_p,
        top_logprobs=body.top_logprobs,
        tools=[tool.model_dump(include={"type", *Function.model_fields}) for tool in body.tools],
        tool_choice=choice.model_dump(exclude_none=True)
        if isinstance(choice, BaseModel)
        else choice,
        parallel_tool_calls=body.parallel_tool_calls,
        text={"format": text_format.model_dump(include=shown, by_alias=True)},
        metadata=body.metadata,
        service_tier="flex" if body.service_tier == "flex" else "default",
    )


def _without_bytes(logprobs: Sequence[ContentLogprob]) -> list[dict[str, Any]]:
    return [entry.model_dump(exclude=WITHOUT_BYTES) for entry in logprobs]


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"
