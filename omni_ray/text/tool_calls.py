"""How models write tool calls: their markup, and the JSON of a call."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

CALL_OPENERS = ("<tool_call>", "[TOOL_CALLS]", "<|tool_call|>", "<|python_tag|>")
CALL_CLOSER = "</tool_call>"
# Other dialects' markup, and results that a model makes up.
OTHER_MARKUP = (
    *(CALL_CLOSER, "<tool_calls>", "<|tool_call>", "<｜tool▁call", "<tools>", "<tool_response>"),
    *("<function=", "<function_call", "<functioncall>", "```tool_c"),
)
NAME_KEYS = ("name", "tool_name", "tool", "function", "action")
ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input")
NAME = re.compile(rf"""["'](?:{"|".join(NAME_KEYS)})["']\s*:\s*["']([^"']*)(["']?)""")
ARGUMENTS = re.compile(r"""["'](?:arguments|parameters)["']\s*:""")
FIRST_KEY = re.compile(r"""\{\s*["']([^"']*)["']\s*:\s*(\{?)""")
OBJECT_START = re.compile(r'\{\s*"')
MOST_FAULTS = 64  # objects that do not parse, each of which may cost a pass over the text


@dataclass(frozen=True)
class ParsedToolCall:
    name: str
    arguments: str  # a JSON object


class JsonSpan:
    """Finds the end of a JSON object, or of a Python dict, whose `{` has just been read."""

    def __init__(self) -> None:
        self._depth, self._quote = 1, ""
        self._has_key = self._escaped = False

    def add(self, character: str) -> bool:
        """Whether the object is still open after this character. It is not, if it never was one."""
        if self._escaped:
            self._escaped = False
        elif self._quote:
            self._escaped = character == "\\"
            self._quote = "" if character == self._quote else self._quote
        elif character in "\"'":
            self._has_key, self._quote = True, character
        elif not self._has_key:
            return character.isspace()
        else:
            self._depth += (character == "{") - (character == "}")
        return self._depth > 0


def resembles_call(text: str, tools: Collection[str], is_cut: bool = False) -> bool:
    """Whether an object is, or holds, an attempt at a call. It need not be valid JSON."""
    names = [(found[1], bool(found[2])) for found in NAME.finditer(text)]
    if any(name in tools for name, _ in names) or (names and ARGUMENTS.search(text)):
        return True
    if (first := FIRST_KEY.search(text)) and first[1] in tools and first[2]:
        return True
    if not is_cut:
        return False
    if names:
        return any(tool.startswith(names[-1][0]) for tool in tools) or not tools
    return '"name":'.startswith(text.partition("{")[2].strip())


def find_calls(text: str, tools: Collection[str]) -> list[ParsedToolCall]:
    """The calls of these tools that are whole JSON objects, whatever stands around them."""
    calls: list[ParsedToolCall] = []
    position = faults = 0
    while (start := OBJECT_START.search(text, position)) and faults < MOST_FAULTS:
        try:
            value, position = json.JSONDecoder().raw_decode(text, start.start())
            calls += _calls_in(value, tools)
        except (ValueError, RecursionError):
            position, faults = _after_fault(text, start.start()), faults + 1
    return calls


def _after_fault(text: str, start: int) -> int:
    """Where to look next. A broken wrapper may hold a call, but a broken call's arguments not."""
    first = FIRST_KEY.match(text, start)
    if first and first[2] and first[1] not in ARGUMENT_KEYS:
        return start + 1
    span = JsonSpan()
    return next((n for n in range(start + 1, len(text)) if not span.add(text[n])), len(text))


def _calls_in(value: object, tools: Collection[str]) -> Iterator[ParsedToolCall]:
    if isinstance(value, list):
        for item in value:
            yield from _calls_in(item, tools)
    elif isinstance(value, dict):
        keys = [key for key in NAME_KEYS if isinstance(value.get(key), str)]
        if key := next((key for key in keys if value[key] in tools), None):
            yield ParsedToolCall(value[key], _arguments(value, key))
        elif "name" not in keys:  # such as OpenAI's {"function": {"name": ...}}
            yield from _calls_in([v for k, v in value.items() if k not in ARGUMENT_KEYS], tools)


def _arguments(call: dict[str, object], name_key: str) -> str:
    """Raises ValueError unless they are an object. Some models put them beside the name."""
    beside = {key: value for key, value in call.items() if key not in (name_key, "type", "id")}
    # The last one counts, as it is the one that a grammar has checked.
    given = next((call[key] for key in reversed(call) if key in ARGUMENT_KEYS), beside)
    if not isinstance(arguments := json.loads(given) if isinstance(given, str) else given, dict):
        raise ValueError("the arguments are not an object")
    text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    return text.encode(errors="backslashreplace").decode()  # half a surrogate pair stays escaped
