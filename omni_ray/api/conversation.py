"""A chat request's messages and tools, as the text conversation that a thinker takes."""

import json
from contextlib import aclosing, suppress
from typing import Any

import pydantic_core

from omni_ray.api.body import check_length
from omni_ray.api.clips import Clips
from omni_ray.api.exchange import Exchange
from omni_ray.api.schemas.chat import ChatRequest, Message, Part, Tool, ToolCall
from omni_ray.api.transcription import joined_text
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.recording import Recording
from omni_ray.stages import ModelSpec
from omni_ray.streams import in_order, stream_of

CLIPS_AT_ONCE = 4
Piece = str | tuple[Part, str]  # text, or audio with the name of its field


async def conversation_of(exchange: Exchange, asked: ChatRequest, spec: ModelSpec) -> str:
    limits = exchange.service.args.limits
    tools = _tools(asked, spec)
    contents = [_pieces(exchange, m, f"messages[{n}]") for n, m in enumerate(asked.messages)]
    pieces = [piece for content in contents for piece in content]
    calls = [call.function.arguments for message in asked.messages for call in message.tool_calls]
    texts = [*(piece for piece in pieces if isinstance(piece, str)), *calls]
    size = sum(map(len, texts)) + (len(json.dumps(tools, ensure_ascii=False)) if tools else 0)
    check_length(size, limits.text_characters, "messages")
    audio = [piece for piece in pieces if not isinstance(piece, str)]
    if len(audio) > limits.media_parts:
        raise TooLarge(f"{len(audio)} media parts; the limit is {limits.media_parts}", "messages")
    transcripts = iter(await _transcribe(exchange, audio) if audio else ())
    messages = [
        _message(message, [p if isinstance(p, str) else next(transcripts) for p in content])
        for message, content in zip(asked.messages, contents, strict=True)
    ]
    return json.dumps({"messages": messages, **tools})


def _tools(asked: ChatRequest, spec: ModelSpec) -> dict[str, Any]:
    choice = asked.tool_choice
    names = [tool.function.name for tool in asked.tools]
    must_call = choice.function.name if isinstance(choice, Tool) else choice == "required"
    if must_call and not (names if must_call is True else must_call in names):
        raise InvalidRequest("tool_choice asks for a tool that is not in tools", "tool_choice")
    offered = bool(names) and choice != "none"
    used = any(message.tool_calls or message.role == "tool" for message in asked.messages)
    if (offered or used) and not spec.tools:
        problem = f"the chat template of '{spec.name}' has no place for tools"
        raise InvalidRequest(problem, "tools" if offered else "messages")
    return (
        {"tools": [t.model_dump() for t in asked.tools], "must_call": must_call} if offered else {}
    )


def _pieces(exchange: Exchange, message: Message, param: str) -> list[Piece]:
    pieces = [_piece(p, f"{param}.content[{n}]") for n, p in enumerate(message.content or ())]
    if (earlier := message.audio) and not any(pieces):
        if earlier.transcript is not None:
            return [earlier.transcript]
        return [exchange.service.signer.open("audio", earlier.id, f"{param}.audio.id")]
    if message.content is None and not message.tool_calls:
        raise InvalidRequest(f"{param} has no content", f"{param}.content")
    return pieces


def _piece(part: Part, param: str) -> Piece:
    fields = {
        "text": part.text,
        "refusal": part.refusal,
        "input_audio": part.input_audio,
        "audio_url": part.audio_url,
    }
    if part.type not in fields:
        problem = f"{param} is of type '{part.type}'; the served models take text and audio"
        raise InvalidRequest(problem, f"{param}.type")
    if (value := fields[part.type]) is None:
        raise InvalidRequest(f"{param} lacks its `{part.type}`", f"{param}.{part.type}")
    return value if isinstance(value, str) else (part, f"{param}.{part.type}")


async def _transcribe(exchange: Exchange, audio: list[tuple[Part, str]]) -> list[str]:
    pipeline = exchange.service.pipeline
    hearing = pipeline.spec("transcribe", param=audio[0][1]).hearing
    assert hearing
    clips = Clips(exchange, hearing)
    # All are decoded first, so that a bad one is found before any model works.
    recordings = []
    for part, param in audio:
        if part.type == "input_audio" and part.input_audio:
            recordings.append(await clips.from_base64(part.input_audio.data, param))
        elif part.audio_url:
            recordings.append(await clips.from_url(part.audio_url.url, param))

    async def transcribe(recording: Recording) -> str:
        chunks = pipeline.transcribe(exchange.job(), clips.windows(recording), {})
        async with aclosing(chunks):
            return joined_text([window async for window in chunks])

    async with aclosing(in_order(stream_of(recordings), transcribe, CLIPS_AT_ONCE)) as texts:
        return [text async for text in texts]


def _message(message: Message, texts: list[str]) -> dict[str, Any]:
    role = "system" if message.role == "developer" else message.role
    plain: dict[str, Any] = {"role": role, "content": "\n".join(filter(None, texts))}
    if message.tool_calls:
        plain["tool_calls"] = [_call(call) for call in message.tool_calls]
    if message.tool_call_id:
        plain["tool_call_id"] = message.tool_call_id
    return plain


def _call(call: ToolCall) -> dict[str, Any]:
    plain = call.model_dump()
    with suppress(ValueError):  # templates want an object, but can print a string
        plain["function"]["arguments"] = pydantic_core.from_json(call.function.arguments)
    return plain
