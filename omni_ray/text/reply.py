"""Parses a streamed reply into visible text, stop strings and tool calls."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from omni_ray.messages import Conversation, tool_names
from omni_ray.text.tool_calls import (
    ARGUMENT_KEYS,
    OTHER_MARKUP,
    JsonSpan,
    find_calls,
    resembles_call,
)
from omni_ray.text.tool_calls import CALL_OPENERS as CALL_OPENERS
from omni_ray.text.tool_calls import ParsedToolCall as ParsedToolCall

BETWEEN_CALLS = re.compile("|".join([r"[\s;]+", "</tool_call>", *map(re.escape, CALL_OPENERS)]))
MARKUP = (*CALL_OPENERS, *OTHER_MARKUP)
# What may stand between a reply's text and a bare call: space, a code fence, a list's bracket.
LEAD_IN = re.compile(r"\s*(?:`{1,3}\w{0,12}\s*)?(?:\[\s*)?\Z")
LONGEST_LEAD_IN = 32


class ReplyParser:
    """An incremental parser. It holds back text that may yet be a stop string or a tool call.

    With `tools` or `hides_calls`, neither tool markup nor a call in bare JSON is ever text, even if
    it is broken or names no tool. Nor is what follows it: the model has yet to see the result.
    `barred` are tools that the model may know of, and may not call.
    """

    def __init__(
        self,
        stops: Sequence[str] = (),
        tools: Collection[str] = (),
        hides_calls: bool = False,
        expects: Literal["text", "json", "calls"] = "text",
        barred: Collection[str] = (),
    ) -> None:
        self.stopped = False
        self.stop_string: str | None = None  # the one that stopped it
        self.may_stop = True  # stop strings count
        self.hides_calls = hides_calls or bool(tools or barred)
        self.calling = expects == "calls"  # the rest of the reply is for `finish`
        self._stops = [stop for stop in stops if stop]
        self._tools, self._expects = tools, expects
        self._names = {*tools, *barred}
        # Some models begin their reply with a call in Python's syntax.
        self._first_markup = tuple(f"{name}(" for name in self._names)
        self._unstopped = ""  # text that may begin a stop string
        self._held: list[str] = []  # text that may begin a call
        self._json: JsonSpan | None = None  # an object in `_held` that is still open

    @classmethod
    def of(cls, conversation: Conversation, stops: Sequence[str] = ()) -> "ReplyParser":
        """The parser of a reply to this conversation."""
        tools = set(tool_names(conversation))
        if conversation.get("must_call"):
            return cls(stops, tools, expects="calls")
        if "json_format" in conversation:
            return cls(stops, tools, expects="json")
        barred = conversation.get("barred_tools", ())
        return cls(stops, tools, has_calls(conversation), barred=barred)

    @property
    def holding(self) -> bool:
        return bool(self._held or self._unstopped)

    def feed(self, text: str) -> str:
        return "".join(self._read(character) for character in text)

    def finish(self) -> tuple[str, list[ParsedToolCall]]:
        """The rest of the text, and the calls."""
        held, self._held = "".join(self._held), []
        calls, text = [], ""
        if self._json and resembles_call(held, self._names, is_cut=True):
            self.calling = True
        if self.calling:
            calls = find_calls(held, self._tools)
        else:
            text = self._until_stop(held)
        text, self._unstopped = text + self._unstopped, ""
        return text, calls

    def _read(self, character: str) -> str:
        if self.stopped:
            return ""
        if not self.hides_calls:
            return self._until_stop(character)
        self._held.append(character)
        if self.calling:
            return ""
        return self._until_stop(
            self._release_json() if self._expects == "json" else self._release()
        )

    def _release_json(self) -> str:
        """A reply in JSON may hold anything, so only its start can make it a call."""
        bare = (f'{{"name": "{name}", "{key}"' for name in self._tools for key in ARGUMENT_KEYS)
        text, starts = "".join(self._held), [*MARKUP, *bare]
        self.calling = text.lstrip() in starts
        if any(start.startswith(text.lstrip()) for start in starts):
            return ""
        self.hides_calls, self._held = False, []
        return text

    def _release(self) -> str:
        """Take from `_held` what can no longer be part of a call."""
        last = self._held[-1]
        if self._json and self._json.add(last):
            return ""
        text = "".join(self._held)
        if self._json:
            self._json, self.calling = None, resembles_call(text, self._names)
            if self.calling:
                return ""
        marks = (*MARKUP, *self._first_markup)
        if markup := next((mark for mark in marks if text.endswith(mark)), ""):
            self.calling, start = True, len(text) - len(markup)
        elif last == "{":
            self._json, start = JsonSpan(), len(text) - 1
        else:
            start = _start_of_prefix(text, marks)
        if lead_in := LEAD_IN.search(text, max(start - LONGEST_LEAD_IN, 0), start):
            start = lead_in.start()
        if start:
            self._first_markup = ()
        self._held = list(text[start:])
        return text[:start]

    def _until_stop(self, text: str) -> str:
        """The part of the visible text that is surely before any stop string."""
        if not self._stops:
            return text
        shown = []
        for character in text:
            self._unstopped += character
            found = [stop for stop in self._stops if self._unstopped.endswith(stop)]
            if found and self.may_stop:
                self.stop_string = max(found, key=len)
                shown.append(self._unstopped.removesuffix(self.stop_string))
                self.stopped, self._unstopped, self._held = True, "", []
                break
            start = _start_of_prefix(self._unstopped, self._stops)
            shown.append(self._unstopped[:start])
            self._unstopped = self._unstopped[start:]
        return "".join(shown)


def has_calls(conversation: Conversation) -> bool:
    """A model imitates earlier calls, even once it may make none."""
    return any(message.get("tool_calls") for message in conversation["messages"])


def _start_of_prefix(text: str, marks: Sequence[str]) -> int:
    """Where the longest end of a text that could grow into one of these marks starts."""
    tails = range(len(text))[-max(map(len, marks)) :]
    return next((n for n in tails if any(mark.startswith(text[n:]) for mark in marks)), len(text))
