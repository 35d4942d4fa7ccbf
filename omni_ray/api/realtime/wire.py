"""The wire format: parses client events, and queues server events."""

import asyncio
import secrets
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pydantic_core

from omni_ray.api.context import error_body
from omni_ray.api.inputs.body import PIECE, validated
from omni_ray.api.inputs.json_guard import JsonGuard
from omni_ray.api.schemas.events import EVENTS, ClientEvent
from omni_ray.errors import InvalidRequest, OmniError

ServerEvent = dict[str, Any]
EventTypes = Mapping[str, type[ClientEvent]]  # a protocol's client events, by their `type`


class RealtimeError(InvalidRequest):
    """An error with one of OpenAI's codes, by which clients tell what they can ignore."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message, param)
        self.code = code


@dataclass(frozen=True)
class InvalidEvent:
    """Stands in for an event that failed a check, so that its error is sent in order."""

    event_id: str | None
    error: OmniError


ParsedEvent = ClientEvent | InvalidEvent


class Outbox(deque[ServerEvent]):
    @staticmethod
    def event(kind: str, /, **fields: Any) -> ServerEvent:
        return {"type": kind, "event_id": new_id("event"), **fields}

    def send(self, kind: str, /, **fields: Any) -> None:
        self.append(self.event(kind, **fields))

    def error(self, error: OmniError, cause: str | None = None) -> None:
        self.send("error", error=error_body(error)["error"] | {"event_id": cause})


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(12)}"


async def parse_event(message: bytes, depth: int, types: EventTypes) -> ParsedEvent:
    """`read_event`, off the event loop if the message is large."""
    if len(message) < PIECE:
        return read_event(message, depth, types)
    return await asyncio.to_thread(read_event, message, depth, types)


def read_event(message: bytes, depth: int, types: EventTypes = EVENTS) -> ParsedEvent:
    event_id = None
    try:
        values = json_object(message, depth, "event")
        event_id = validated(ClientEvent, values).event_id
        if not isinstance(kind := values.get("type"), str) or kind not in types:
            raise RealtimeError("invalid_event", f"type must be one of {', '.join(types)}", "type")
        return validated(types[kind], values)
    except OmniError as error:
        return InvalidEvent(event_id, error)


def json_object(text: bytes, depth: int, name: str) -> dict[str, Any]:
    """Parse JSON within the limits. An error calls it by this name."""
    guard = JsonGuard(depth)
    for start in range(0, len(text), PIECE):
        guard.feed(text[start : start + PIECE])
    try:
        values = pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise RealtimeError("invalid_json", f"the {name} is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise RealtimeError(f"invalid_{name}", f"the {name} must be a JSON object")
    return values


@contextmanager
def param_prefix(field: str) -> Iterator[None]:
    """Prefix the `param` of an error raised inside, so that it starts from the event's top."""
    try:
        yield
    except OmniError as error:
        error.param = f"{field}.{error.param}" if error.param else field
        raise
