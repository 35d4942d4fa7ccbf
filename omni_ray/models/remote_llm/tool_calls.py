"""Joins the streamed pieces of tool calls."""

import json
from contextlib import suppress
from dataclasses import dataclass

from omni_ray.errors import UpstreamBadReply
from omni_ray.models.remote_llm.events import ToolCallDelta

MOST_CALLS = 128


@dataclass
class StreamedCall:
    index: int | None
    id: str
    name: str
    arguments: str = ""


class CallAssembler:
    """OpenAI gives each call an index, and its name once. Other servers leave the index out, give
    every call index 0, repeat the name, or send each call whole.
    """

    def __init__(self) -> None:
        self.calls: list[StreamedCall] = []

    def add(self, delta: ToolCallDelta) -> None:
        name, arguments = delta.function.name, delta.function.arguments
        call = self._latest(delta)
        if not call or _differs(call.name, name) or (name and _differs(call.id, delta.id)):
            call = self._start(delta, name)
        elif arguments.lstrip().startswith("{") and is_json_object(call.arguments):
            if _same(call.id, delta.id) or (not name and call.arguments == "{}"):
                call.arguments = ""  # the same call again, in full
            else:
                call = self._start(delta, name or call.name)
        call.name = call.name or name
        call.arguments += arguments

    def _latest(self, delta: ToolCallDelta) -> StreamedCall | None:
        """The call that a delta belongs to, unless it starts another."""
        calls = [call for call in reversed(self.calls) if delta.index in (None, call.index)]
        return next((c for c in calls if _same(c.id, delta.id)), calls[0] if calls else None)

    def _start(self, delta: ToolCallDelta, name: str) -> StreamedCall:
        if len(self.calls) == MOST_CALLS:
            raise UpstreamBadReply(f"the remote LLM made more than {MOST_CALLS} tool calls")
        self.calls.append(StreamedCall(delta.index, delta.id, name))
        return self.calls[-1]


def is_json_object(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return text.rstrip().endswith("}") and isinstance(json.loads(text), dict)
    return False


def _same(first: str, second: str) -> bool:
    return bool(first) and first == second


def _differs(first: str, second: str) -> bool:
    return bool(first and second) and first != second
