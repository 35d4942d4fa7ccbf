"""Writes into the messages what a chat template has no place for: tools, calls and JSON formats.

A call's markup is the Hermes dialect, which more open models have seen than any other.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from omni_ray.messages import ChatMessage, ContentPart, JsonFormat
from omni_ray.text.tool_calls import CALL_CLOSER, CALL_OPENERS

OPENER = CALL_OPENERS[0]
EXAMPLE = {"name": "tool_name", "arguments": {"argument": "value"}}
RESULT = "The tool's result:"
# Without it, a small model repeats its call, or says that it cannot look things up.
AFTER_RESULTS = "Now answer from this result in plain words, unless you need another tool."


def tool_instructions(tools: Sequence[dict[str, Any]]) -> str:
    lines = (
        f"You can call these tools:\n{_json([tool['function'] for tool in tools])}\n",
        "If the user asks for something that a tool does, and has given its arguments, "
        "reply with only the call:",
        _calls_text([EXAMPLE]),
        "For greetings, other questions and missing arguments, just talk to the user normally.",
    )
    return "\n".join(lines)


def json_instructions(json_format: JsonFormat) -> str:
    """A constraint makes any reply valid, but a model that knows the shape gives a better one."""
    if "schema" not in json_format:
        return "Reply with a JSON object."
    about = f" {json_format['description']}" if "description" in json_format else ""
    return f"Reply with JSON that follows this schema.{about}\n{_json(json_format['schema'])}"


def with_instructions(messages: Sequence[ChatMessage], text: str, role: str) -> list[ChatMessage]:
    """Add text to the system prompt. A template without one takes it in the `role` of user."""
    if messages[0]["role"] == "system":
        return [_joined(messages[0], ChatMessage(role="system", content=text)), *messages[1:]]
    first = ChatMessage(role=role, content=text)
    if messages[0]["role"] == role:
        return [_joined(first, messages[0]), *messages[1:]]
    return [first, *messages]


def with_calls_as_text(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Calls become the assistant's text, and their results the user's."""
    plain: list[ChatMessage] = []
    follows_results = False
    for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
        turns = list(map(_with_calls_text, group))
        if are_results:
            turns = [_results_turn(turns)]
        # Many templates want the roles to alternate.
        if follows_results and turns[0]["role"] == "user":
            turns[0] = _joined(plain.pop(), turns[0])
        plain += turns
        follows_results = are_results
    return plain


def _results_turn(results: Iterable[ChatMessage]) -> ChatMessage:
    """In plain words, since a small model would copy any tags into its answer."""
    lines = [line for result in results for line in (RESULT, result["content"])]
    turns = (ChatMessage(role="user", content=line) for line in [*lines, AFTER_RESULTS])
    return _joined(*turns, gap="\n")


def _with_calls_text(message: ChatMessage) -> ChatMessage:
    if not (calls := message.get("tool_calls")):
        return message
    text = _calls_text([call["function"] for call in calls])
    return _joined(message, ChatMessage(role=message["role"], content=text), gap="\n")


def _calls_text(calls: Sequence[Mapping[str, Any]]) -> str:
    return f"{OPENER}{_json(calls)}{CALL_CLOSER}"


def _joined(*messages: ChatMessage, gap: str = "\n\n") -> ChatMessage:
    contents = [message["content"] for message in messages if message["content"]]
    if all(isinstance(content, str) for content in contents):
        return ChatMessage(role=messages[0]["role"], content=gap.join(map(str, contents)))
    parts: list[ContentPart] = []
    for content in contents:
        if isinstance(content, str):
            content = [ContentPart(type="text", text=gap + content if parts else content)]
        parts += content
    return ChatMessage(role=messages[0]["role"], content=parts)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
