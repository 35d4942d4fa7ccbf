"""A chat request's messages and tools, as the conversation that a thinker takes."""

import json
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pydantic_core

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.attachments import Attachment, sensed, transcribed
from omni_ray.api.inputs.body import check_length
from omni_ray.api.schemas.chat import ChatRequest, Message, Part, Tool, ToolCall
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.payload import Payload
from omni_ray.stages import ModelSpec

KINDS = {"input_audio": "audio", "audio_url": "audio", "image_url": "image", "video_url": "video"}
Piece = str | Attachment


async def conversation_of(
    context: RequestContext, asked: ChatRequest, spec: ModelSpec
) -> tuple[str, list[Payload]]:
    """The conversation as JSON, and its media. For a model without senses, audio becomes text."""
    limits = context.service.args.limits
    tools = tool_fields(asked.tools, asked.tool_choice, spec)
    if any(message.tool_calls or message.role == "tool" for message in asked.messages):
        require_tools(spec, "messages")
    contents = [_pieces(context, m, f"messages[{n}]") for n, m in enumerate(asked.messages)]
    pieces = [piece for content in contents for piece in content]
    calls = [call.function.arguments for message in asked.messages for call in message.tool_calls]
    texts = [*(piece for piece in pieces if isinstance(piece, str)), *calls]
    size = sum(map(len, texts)) + (len(json.dumps(tools, ensure_ascii=False)) if tools else 0)
    check_length(size, limits.text_characters, "messages")
    attached = [piece for piece in pieces if isinstance(piece, Attachment)]
    if len(attached) > limits.media_parts:
        raise TooLarge(
            f"{len(attached)} media parts; the limit is {limits.media_parts}", "messages"
        )
    media = []
    if spec.multimodal:
        media = await sensed(context, attached, spec)
    elif attached:
        heard = iter(await transcribed(context, attached))
        contents = [[p if isinstance(p, str) else next(heard) for p in c] for c in contents]
    messages = [_message(*pair) for pair in zip(asked.messages, contents, strict=True)]
    return json.dumps({"messages": messages, **tools}), media


def tool_fields(tools: Sequence[Tool], choice: str | Tool, spec: ModelSpec) -> dict[str, Any]:
    names = [tool.function.name for tool in tools]
    must_call = choice.function.name if isinstance(choice, Tool) else choice == "required"
    if must_call and not (names if must_call is True else must_call in names):
        raise InvalidRequest("tool_choice asks for a tool that is not in tools", "tool_choice")
    if not names or choice == "none":
        return {}
    require_tools(spec, "tools")
    return {"tools": [tool.model_dump() for tool in tools], "must_call": must_call}


def require_tools(spec: ModelSpec, param: str) -> None:
    if not spec.tools:
        raise InvalidRequest(f"the chat template of '{spec.name}' has no place for tools", param)


def new_call_id() -> str:
    """Nine letters and digits: Mistral's templates accept no other."""
    return secrets.token_hex(5)[:9]


def _pieces(context: RequestContext, message: Message, param: str) -> list[Piece]:
    pieces = [_piece(p, f"{param}.content[{n}]") for n, p in enumerate(message.content or ())]
    if (earlier := message.audio) and not any(pieces):
        if earlier.transcript is not None:
            return [earlier.transcript]
        return [context.service.signer.open("audio", earlier.id, f"{param}.audio.id")]
    if message.content is None and not message.tool_calls:
        raise InvalidRequest(f"{param} has no content", f"{param}.content")
    return pieces


def _piece(part: Part, param: str) -> Piece:
    if part.type not in ("text", "refusal", *KINDS):
        problem = f"{param} is of type '{part.type}'; known are text, {', '.join(KINDS)}"
        raise InvalidRequest(problem, f"{param}.type")
    if (value := dict(part)[part.type]) is None:
        raise InvalidRequest(f"{param} lacks its `{part.type}`", f"{param}.{part.type}")
    if isinstance(value, str):
        return value
    return Attachment(KINDS[part.type], value, f"{param}.{part.type}")


def _message(message: Message, pieces: list[Piece]) -> dict[str, Any]:
    content: Any = "\n".join(piece for piece in pieces if isinstance(piece, str) and piece)
    if any(isinstance(piece, Attachment) for piece in pieces):
        content = [
            {"type": "text", "text": piece} if isinstance(piece, str) else {"type": piece.kind}
            for piece in pieces
        ]
    role = "system" if message.role == "developer" else message.role
    plain: dict[str, Any] = {"role": role, "content": content}
    if message.tool_calls:
        plain["tool_calls"] = [plain_call(call) for call in message.tool_calls]
    if message.tool_call_id:
        plain["tool_call_id"] = message.tool_call_id
    return plain


def plain_call(call: ToolCall) -> dict[str, Any]:
    plain = call.model_dump()
    with suppress(ValueError):  # templates want an object, but can print a string
        plain["function"]["arguments"] = pydantic_core.from_json(call.function.arguments)
    return plain
