"""Builds the conversation that a thinker takes from an internal chat request, within the limits."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypedDict, cast

import pydantic_core

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.attachments import Attachment, load_media, transcribe_attachments
from omni_ray.api.inputs.body import check_length
from omni_ray.api.inputs.chat_request import InputMessage, InternalChatRequest, Piece
from omni_ray.api.schemas.chat import Tool, ToolCall
from omni_ray.config import Limits
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.messages import ChatMessage, ContentPart, Conversation, MediaInput
from omni_ray.stages import ModelSpec

FAILED_CALL = "The tool call failed."  # chat templates have no flag for that


class ToolFields(TypedDict, total=False):
    """The keys of a `Conversation` that describe its tools."""

    tools: list[dict[str, Any]]
    must_call: str | bool
    single_call: bool
    barred_tools: list[str]


async def build_conversation(
    context: RequestContext, request: InternalChatRequest, spec: ModelSpec
) -> tuple[Conversation, list[MediaInput]]:
    """The conversation and its media. For a text-only model, audio is transcribed into it."""
    conversation = _settings(request, spec)
    messages, param = _with_instructions(request), request.names.messages
    if not messages:
        raise InvalidRequest(f"{param} is empty", param)
    if any(message.tool_calls or message.role == "tool" for message in messages):
        require_tools(spec, param)
    _check_size(request, conversation, context.service.args.limits)
    contents, media = [message.pieces for message in messages], []
    if spec.multimodal:
        media = await load_media(context, request.attachments, spec)
    elif attachments := request.attachments:
        transcripts = iter(await transcribe_attachments(context, attachments))
        contents = [[p if isinstance(p, str) else next(transcripts) for p in c] for c in contents]
    conversation["messages"] = list(map(_message, messages, contents))
    return conversation, media


def tool_fields(
    tools: Sequence[Tool], choice: str | Tool, spec: ModelSpec, parallel: bool = True
) -> ToolFields:
    """Check `tools` and `tool_choice`. The result has no `tools` if none may be called."""
    names = [tool.function.name for tool in tools]
    must_call = choice.function.name if isinstance(choice, Tool) else choice == "required"
    if (must_call and not names) or (isinstance(must_call, str) and must_call not in names):
        raise InvalidRequest("tool_choice asks for a tool that is not in tools", "tool_choice")
    if not names or choice == "none":
        return {"barred_tools": names} if names else {}
    require_tools(spec, "tools")
    dumped = [_plain_tool(tool) for tool in tools]
    return {"tools": dumped, "must_call": must_call, "single_call": not parallel}


def require_tools(spec: ModelSpec, param: str) -> None:
    if not spec.tools:
        raise InvalidRequest(f"'{spec.name}' cannot call tools", param)


def _plain_tool(tool: Tool) -> dict[str, Any]:
    return tool.model_dump(exclude=None if tool.function.strict else {"function": {"strict"}})


def _settings(request: InternalChatRequest, spec: ModelSpec) -> Conversation:
    """All of a conversation but its messages."""
    if set(request.allowed_tools or ()) - {tool.function.name for tool in request.tools}:
        raise InvalidRequest("tool_choice allows a tool that is not in tools", "tool_choice")
    offered = list(request.offered_tools.values())
    tools = tool_fields(offered, request.tool_choice, spec, request.parallel_tool_calls)
    conversation = cast(Conversation, {"messages": [], **tools})
    if request.json_format is not None:
        conversation["json_format"] = request.json_format
    if request.template_kwargs:
        conversation["template_kwargs"] = dict(request.template_kwargs)
    return conversation


def _with_instructions(request: InternalChatRequest) -> list[InputMessage]:
    """The instructions join a first system message, as many templates take only one."""
    messages = list(request.messages)
    if not request.instructions:
        return messages
    has_system = messages and messages[0].role == "system"
    first = messages.pop(0) if has_system else InputMessage("system")
    return [replace(first, pieces=[request.instructions, *first.pieces]), *messages]


def _check_size(request: InternalChatRequest, conversation: Conversation, limits: Limits) -> None:
    characters = len(request.instructions) + sum(each.characters for each in request.messages)
    if settings := {key: value for key, value in conversation.items() if key != "messages"}:
        characters += len(json.dumps(settings, ensure_ascii=False))
    check_length(characters, limits.text_characters, request.longest_field)
    if (parts := len(request.attachments)) > limits.media_parts:
        problem = f"{parts} media parts; the limit is {limits.media_parts}"
        raise TooLarge(problem, request.names.messages)


def _message(message: InputMessage, pieces: list[Piece]) -> ChatMessage:
    if message.is_error:
        pieces = [FAILED_CALL, *pieces]
    content: str | list[ContentPart]
    if any(isinstance(piece, Attachment) for piece in pieces):
        content = [
            {"type": "text", "text": piece} if isinstance(piece, str) else {"type": piece.kind}
            for piece in pieces
        ]
    else:
        content = "\n".join(piece for piece in pieces if isinstance(piece, str) and piece)
    role = "system" if message.role == "developer" else message.role
    plain = ChatMessage(role=role, content=content)
    if message.name:
        plain["name"] = message.name
    if message.tool_calls:
        plain["tool_calls"] = [plain_call(call) for call in message.tool_calls]
    if message.tool_call_id:
        plain["tool_call_id"] = message.tool_call_id
    return plain


def plain_call(call: ToolCall) -> dict[str, Any]:
    """A tool call, as the dict that a chat template takes."""
    plain = call.model_dump()
    with suppress(ValueError):  # templates want an object, but can print a string
        plain["function"]["arguments"] = pydantic_core.from_json(call.function.arguments)
    return plain
