"""POST /v1/chat/completions"""

import asyncio
import base64
import io
import time
import uuid
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_json
from omni_ray.api.inputs.conversation import conversation_of, new_call_id
from omni_ray.api.openapi import gives, takes
from omni_ray.api.outputs.audio import AudioOutputStream
from omni_ray.api.outputs.streaming import Events, event_stream
from omni_ray.api.schemas.chat import (
    ChatCompletion,
    ChatRequest,
    Choice,
    FunctionCall,
    Reply,
    ReplyAudio,
    ToolCall,
    Usage,
)
from omni_ray.media.encode import FormatName
from omni_ray.payload import Payload
from omni_ray.pipeline import Voice
from omni_ray.stages import Chunks
from omni_ray.voices.resolution import cast

router = APIRouter()
AUDIO_ID_SECONDS = 7 * 24 * 3600
SAMPLING = {
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
}


@router.post(
    "/v1/chat/completions",
    openapi_extra=takes({"application/json": ChatRequest}),
    responses=gives(["text/event-stream"], ChatCompletion),
    response_class=Response,
)
async def create_chat_completion(request: Request) -> Response:
    """Answer text or speech, with text or speech."""
    context = RequestContext.of(request)
    service = context.service
    limits = service.args.limits
    asked = await read_json(request, ChatRequest, limits.text_characters, limits.audio_bytes)
    spec = service.model("chat", asked.model)
    voice = None
    if "audio" in asked.modalities:
        given = {"audio.voice": asked.audio.voice, "voice": asked.voice, "speaker": asked.speaker}
        param = next((param for param, name in given.items() if name), "audio.voice")
        service.pipeline.spec("speak", "modalities")
        voice = await cast(service, context.job(), Voice(given[param]), param)
    conversation, media = await conversation_of(context, asked, spec)
    options = {
        "conversation": conversation,
        "sampling": asked.model_dump(include=SAMPLING),
        "max_tokens": asked.max_completion_tokens or asked.max_tokens,
        "logit_bias": list(asked.logit_bias.items()),
        "stop": asked.stop,
    }
    chunks = service.pipeline.chat(context.job(asked.seed), options, voice, media)
    await context.resources.enter_async_context(aclosing(chunks))
    answer = _Answer(context, asked, spec.name)
    if asked.stream:
        return event_stream(context, answer.events(chunks))
    return Response(await answer.whole(chunks), media_type="application/json")


class _Answer:
    def __init__(self, context: RequestContext, asked: ChatRequest, model: str) -> None:
        self._context = context
        self._asked = asked
        self._head: dict[str, Any]
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": model,
        }
        self._parts: list[str] = []
        self._last = Payload()
        self._file = io.BytesIO()
        self._unsent = b""
        self._playback = None
        if "audio" in asked.modalities:
            chosen = asked.audio.format or ("pcm" if asked.stream else "wav")
            name: FormatName = "pcm" if chosen == "pcm16" else chosen
            self._playback = AudioOutputStream(
                context, "chat", name, file=None if asked.stream else self._file
            )

    async def whole(self, chunks: Chunks) -> str:
        async for chunk in chunks:
            await self._delta(chunk)
        text, calls = "".join(self._parts), self._calls()
        reply = Reply(content=None if calls and not text else text, tool_calls=calls or None)
        if self._playback and self._spoke:
            await self._playback.finish()
            data = await asyncio.to_thread(base64.b64encode, self._file.getvalue())
            reply.content = None
            reply.audio = ReplyAudio(data=data.decode(), transcript=text, **self._audio_id())
        choice = Choice(message=reply, finish_reason=self._last["finish_reason"])
        return ChatCompletion(**self._head, choices=[choice], usage=self._usage()).model_dump_json()

    async def events(self, chunks: Chunks) -> Events:
        opening: dict[str, Any] | None = {"role": "assistant", "refusal": None}
        async for chunk in chunks:
            delta = await self._delta(chunk)
            if opening:
                yield self._event(opening | {"content": None if self._playback else ""})
                opening = None
            if delta:
                yield self._event(delta)
        if self._playback and self._spoke:
            rest = self._unsent + await self._playback.finish()
            audio = self._audio_id()
            # The id holds the transcript, so it cannot come sooner. Clients wait for the expiry.
            last = {"id": audio["id"], "transcript": "", "data": base64.b64encode(rest).decode()}
            yield self._event({"audio": last})
            yield self._event({"audio": {"expires_at": audio["expires_at"]}})
        for index, call in enumerate(self._calls()):
            yield self._event({"tool_calls": [{"index": index, **call.model_dump()}]})
        yield self._event({}, self._last["finish_reason"])
        if self._asked.stream_options.include_usage:
            yield self._event({}) | {"choices": [], "usage": self._usage().model_dump()}
        yield "[DONE]"

    async def _delta(self, chunk: Payload) -> dict[str, Any] | None:
        if self._playback and "audio" in chunk:
            # Clients join the base64 text, and each piece must also be whole samples.
            data = self._unsent + await self._playback.add(chunk)
            whole = len(data) - len(data) % 6
            self._unsent = data[whole:]
            return {"audio": {"data": base64.b64encode(data[:whole]).decode()}} if whole else None
        self._last = chunk
        if not (text := chunk.need("text", str)):
            return None
        self._parts.append(text)
        return {"audio": {"transcript": text}} if self._playback else {"content": text}

    @property
    def _spoke(self) -> bool:
        """A reply that only calls tools has no audio."""
        return bool(self._parts) or "tool_calls" not in self._last

    def _event(self, delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        event = {**self._head, "object": "chat.completion.chunk", "choices": [choice]}
        return event | ({"usage": None} if self._asked.stream_options.include_usage else {})

    def _calls(self) -> list[ToolCall]:
        calls = self._last.option("tool_calls", tuple, ())
        return [
            ToolCall(id=new_call_id(), function=FunctionCall(**call))
            for call in (calls if self._asked.parallel_tool_calls else calls[:1])
        ]

    def _audio_id(self) -> dict[str, Any]:
        expires_at = int(time.time()) + AUDIO_ID_SECONDS
        sealed = self._context.service.signer.seal("audio", "".join(self._parts), expires_at)
        return {"id": sealed, "expires_at": expires_at}

    def _usage(self) -> Usage:
        read, written = self._last.need("prompt_tokens", int), self._last.need("offset", int)
        return Usage(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
