"""A chat request's messages and tools, as the conversation that a thinker takes."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypedDict, cast

import pydantic_core

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.attachments import Attachment, load_media, transcribe_attachments
from omni_ray.api.inputs.body import check_length
from omni_ray.api.schemas import chat as schemas
from omni_ray.api.schemas.chat import ChatRequest, ResponseFormat, Tool, ToolCall
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.messages import (
    ChatMessage,
    ContentPart,
    Conversation,
    JsonFormat,
    MediaInput,
    MediaKind,
)
from omni_ray.stages import ModelSpec

KINDS: dict[str, MediaKind] = {
    "input_audio": "audio",
    "audio_url": "audio",
    "image_url": "image",
    "video_url": "video",
}
Piece = str | Attachment


class ToolFields(TypedDict, total=False):
    """The keys of a `Conversation` that describe its tools."""

    tools: list[dict[str, Any]]
    must_call: str | bool
    single_call: bool
    barred_tools: list[str]


async def conversation_of(
    context: RequestContext, body: ChatRequest, spec: ModelSpec
) -> tuple[Conversation, list[MediaInput]]:
    """The conversation and its media. For a text-only model, audio is transcribed into it."""
    limits = context.service.args.limits
    tools = tool_fields(body.tools, body.tool_choice, spec, body.parallel_tool_calls)
    conversation = cast(Conversation, {"messages": [], **tools})
    if body.response_format.type != "text":
        conversation["json_format"] = _json_format(body.response_format)
    if body.chat_template_kwargs:
        conversation["template_kwargs"] = body.chat_template_kwargs
    if any(message.tool_calls or message.role == "tool" for message in body.messages):
        require_tools(spec, "messages")
    contents = [_pieces(context, m, f"messages[{n}]") for n, m in enumerate(body.messages)]
    pieces = [piece for content in contents for piece in content]
    calls = [call.function.arguments for message in body.messages for call in message.tool_calls]
    texts = [piece for piece in pieces if isinstance(piece, str)] + calls
    if settings := {key: value for key, value in conversation.items() if key != "messages"}:
        texts.append(json.dumps(settings, ensure_ascii=False))
    check_length(sum(map(len, texts)), limits.text_characters, "messages")
    attachments = [piece for piece in pieces if isinstance(piece, Attachment)]
    if len(attachments) > limits.media_parts:
        problem = f"{len(attachments)} media parts; the limit is {limits.media_parts}"
        raise TooLarge(problem, "messages")
    media = []
    if spec.multimodal:
        media = await load_media(context, attachments, spec)
    elif attachments:
        transcripts = iter(await transcribe_attachments(context, attachments))
        contents = [[p if isinstance(p, str) else next(transcripts) for p in c] for c in contents]
    conversation["messages"] = list(map(_message, body.messages, contents))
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


def _json_format(asked: ResponseFormat) -> JsonFormat:
    if asked.type == "json_object":
        return {}
    if not (given := asked.json_schema):
        problem = "a response_format of type json_schema needs its `json_schema`"
        raise InvalidRequest(problem, "response_format.json_schema")
    json_format = JsonFormat(name=given.name, schema=given.schema_, strict=given.strict)
    if given.description:
        json_format["description"] = given.description
    return json_format


def _pieces(
    context: RequestContext, message: schemas.ChatCompletionMessageParam, param: str
) -> list[Piece]:
    pieces = [_piece(p, f"{param}.content[{n}]") for n, p in enumerate(message.content or ())]
    if (earlier := message.audio) and not any(pieces):
        if earlier.transcript is not None:
            return [earlier.transcript]
        return [context.service.signer.open("audio", earlier.id, f"{param}.audio.id")]
    if message.content is None and not message.tool_calls:
        raise InvalidRequest(f"{param} has no content", f"{param}.content")
    return pieces


def _piece(part: schemas.ChatCompletionContentPart, param: str) -> Piece:
    if part.type not in ("text", "refusal", *KINDS):
        problem = f"{param} is of type '{part.type}'; known are text, {', '.join(KINDS)}"
        raise InvalidRequest(problem, f"{param}.type")
    if (value := dict(part)[part.type]) is None:
        raise InvalidRequest(f"{param} lacks its `{part.type}`", f"{param}.{part.type}")
    if isinstance(value, str):
        return value
    return Attachment(KINDS[part.type], value, f"{param}.{part.type}")


def _message(message: schemas.ChatCompletionMessageParam, pieces: list[Piece]) -> ChatMessage:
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
