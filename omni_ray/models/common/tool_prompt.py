"""Writes into the messages what a chat template has no place for: tools, calls and JSON formats.

The markup is the Hermes dialect, which more open models have seen than any other.
"""

import json
from collections.abc import Sequence
from typing import Any

from omni_ray.messages import ChatMessage, ContentPart, JsonFormat
from omni_ray.text.tool_calls import CALL_CLOSER, CALL_OPENERS

OPENER = CALL_OPENERS[0]
TOOLS = f"""\
You have access to these tools:
<tools>{{tools}}</tools>

When you need a tool to answer, call it. Reply with only the call, in this format:
{OPENER}[{{{{"name": "tool_name", "arguments": {{{{"argument": "value"}}}}}}}}]{CALL_CLOSER}
Its result will come in <tool_response> tags. Never make up a result.
When you have the result, or need no tool, answer in plain words."""


def tool_instructions(tools: Sequence[dict[str, Any]]) -> str:
    return TOOLS.format(tools=_json(tools))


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
    follows_result = False
    for message in messages:
        is_result = message["role"] == "tool"
        if is_result:
            lines = ("<tool_response>", message["content"], "</tool_response>")
            message = _joined(*(ChatMessage(role="user", content=it) for it in lines), gap="\n")
        elif calls := message.get("tool_calls"):
            text = ChatMessage(role=message["role"], content=_calls_text(calls))
            message = _joined(message, text, gap="\n")
        # Many templates want the roles to alternate.
        if (is_result or follows_result) and plain and plain[-1]["role"] == message["role"]:
            message = _joined(plain.pop(), message, gap="\n")
        plain.append(message)
        follows_result = is_result
    return plain


def _calls_text(calls: Sequence[dict[str, Any]]) -> str:
    return f"{OPENER}{_json([call['function'] for call in calls])}{CALL_CLOSER}"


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
