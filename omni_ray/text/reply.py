"""Parses a streamed reply into visible text, stop strings and tool calls."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

CALL_OPENERS = ("<tool_call>", "[TOOL_CALLS]", "<|tool_call|>", "<|python_tag|>")
BETWEEN_CALLS = re.compile("|".join([r"[\s;]+", "</tool_call>", *map(re.escape, CALL_OPENERS)]))


@dataclass(frozen=True)
class ParsedToolCall:
    name: str
    arguments: str  # a JSON object


class ReplyParser:
    """An incremental parser. It holds back text that may yet be a stop string or a tool call."""

    def __init__(self, stops: Sequence[str] = (), tools: Collection[str] = ()) -> None:
        self.stopped = False
        self._stops = [stop for stop in stops if stop]
        self._tools = tools
        self._openers = CALL_OPENERS if tools else ()
        self._held = ""
        self._blank, self._calling = True, False

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def feed(self, text: str) -> str:
        return "".join(self._read(character) for character in text)

    def finish(self) -> tuple[str, list[ParsedToolCall]]:
        """The rest of the text, and the calls. A call that does not parse stays text."""
        held, self._held = self._held, ""
        return self._parse(held) if self._calling else (held, [])

    def _read(self, character: str) -> str:
        if self.stopped:
            return ""
        self._held += character
        if self._tools and self._blank and character == "{":
            self._calling = True  # some models write a bare JSON object
        self._blank = self._blank and character.isspace()
        if stops := [stop for stop in self._stops if self._held.endswith(stop)]:
            self.stopped = True
            self._held = self._held[: -max(map(len, stops))]
            return ""
        if self._calling:
            return ""
        opener = next((o for o in self._openers if self._held.endswith(o)), "")
        self._calling = bool(opener)
        cut = len(self._held) - len(opener) if opener else self._undecided_from()
        # The space before a call belongs to the call.
        shown = self._held[:cut].rstrip() if self._tools else self._held[:cut]
        self._held = self._held[len(shown) :]
        return shown

    def _undecided_from(self) -> int:
        marks = [*self._stops, *self._openers]
        tails = range(len(self._held))[-max(map(len, marks), default=1) :]
        starts = (i for i in tails if any(mark.startswith(self._held[i:]) for mark in marks))
        return next(starts, len(self._held))

    def _parse(self, text: str) -> tuple[str, list[ParsedToolCall]]:
        calls: list[ParsedToolCall] = []
        position = 0
        while position < len(text):
            if gap := BETWEEN_CALLS.match(text, position):
                position = gap.end()
                continue
            try:
                value, end = json.JSONDecoder().raw_decode(text, position)
            except (ValueError, RecursionError):
                break
            found = [self._call(item) for item in (value if isinstance(value, list) else [value])]
            if not all(found):
                break
            calls += filter(None, found)
            position = end
        return (text[position:], calls) if calls else (text, [])

    def _call(self, value: object) -> ParsedToolCall | None:
        if not isinstance(value, dict) or not isinstance(name := value.get("name"), str):
            return None
        arguments = value.get("arguments", value.get("parameters", {}))
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return ParsedToolCall(name, arguments) if name in self._tools else None
