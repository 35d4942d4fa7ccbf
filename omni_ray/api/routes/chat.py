"""The chat route: POST /v1/chat/completions."""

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
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.outputs.audio import AudioOutputStream
from omni_ray.api.outputs.streaming import Events, event_stream
from omni_ray.api.schemas import chat as schemas
from omni_ray.api.schemas.chat import ChatCompletion, ChatRequest, Reply, ReplyAudio, Usage
from omni_ray.media.encode import FormatName
from omni_ray.messages import AudioChunk, ChatOptions, ReplyChunk, SamplingOptions, Stream
from omni_ray.pipeline import Voice

router = APIRouter()
AUDIO_ID_SECONDS = 7 * 24 * 3600
SAMPLING = set(SamplingOptions.__annotations__)  # the request's fields have the same names
DOCS = route_docs({"application/json": ChatRequest}, gives(["text/event-stream"], ChatCompletion))


@router.post("/v1/chat/completions", **DOCS)
async def create_chat_completion(request: Request) -> Response:
    """Answer text or speech, with text or speech."""
    context = RequestContext.of(request)
    service = context.service
    limits = service.args.limits
    body = await read_json(request, ChatRequest, limits.text_characters, limits.audio_bytes)
    spec = service.model("chat", body.model)
    voice = None
    if "audio" in body.modalities:
        names = {"audio.voice": body.audio.voice, "voice": body.voice, "speaker": body.speaker}
        param = next((param for param, name in names.items() if name), "audio.voice")
        service.pipeline.spec("speak", "modalities")
        voice = await service.voice_resolver.resolve(context.job(), Voice(names[param]), param)
    conversation, media = await conversation_of(context, body, spec)
    options = ChatOptions(
        conversation=conversation,
        sampling=SamplingOptions.of(body.model_dump(include=SAMPLING)),
        max_tokens=body.max_completion_tokens or body.max_tokens,
        logit_bias=list(body.logit_bias.items()),
        stop=body.stop,
    )
    chunks = service.pipeline.chat(context.job(body.seed), options, voice, media)
    await context.resources.enter_async_context(aclosing(chunks))
    writer = _CompletionWriter(context, body, spec.name)
    if body.stream:
        return event_stream(context, writer.events(chunks))
    return Response(await writer.whole(chunks), media_type="application/json")


class _CompletionWriter:
    def __init__(self, context: RequestContext, body: ChatRequest, model: str) -> None:
        self._context = context
        self._body = body
        chat_id = f"chatcmpl-{uuid.uuid4().hex}"
        self._head: dict[str, Any] = {"id": chat_id, "created": int(time.time()), "model": model}
        self._parts: list[str] = []
        self._last = ReplyChunk(text="")  # the last has the usage and the tool calls
        self._file = io.BytesIO()
        self._unsent = b""
        self._audio = None
        if "audio" in body.modalities:
            chosen = body.audio.format or ("pcm" if body.stream else "wav")
            name: FormatName = "pcm" if chosen == "pcm16" else chosen
            file = None if body.stream else self._file
            self._audio = AudioOutputStream(context, "chat", name, file=file)

    async def whole(self, chunks: Stream[ReplyChunk | AudioChunk]) -> str:
        async for chunk in chunks:
            await self._delta(chunk)
        text, calls = "".join(self._parts), self._calls()
        reply = Reply(content=None if calls and not text else text, tool_calls=calls or None)
        if self._audio and self._has_speech:
            await self._audio.finish()
            data = await asyncio.to_thread(base64.b64encode, self._file.getvalue())
            reply.content = None
            reply.audio = ReplyAudio(data=data.decode(), transcript=text, **self._audio_id())
        assert self._last.finish_reason
        choice = schemas.Choice(message=reply, finish_reason=self._last.finish_reason)
        completion = ChatCompletion(**self._head, choices=[choice], usage=self._usage())
        return completion.model_dump_json()

    async def events(self, chunks: Stream[ReplyChunk | AudioChunk]) -> Events:
        opening: dict[str, Any] | None = {"role": "assistant", "refusal": None}
        async for chunk in chunks:
            delta = await self._delta(chunk)
            if opening:
                yield self._event(opening | {"content": None if self._audio else ""})
                opening = None
            if delta:
                yield self._event(delta)
        if self._audio and self._has_speech:
            rest = self._unsent + await self._audio.finish()
            audio = self._audio_id()
            # The id holds the transcript, so it cannot come sooner. Clients wait for the expiry.
            last = {"id": audio["id"], "transcript": "", "data": base64.b64encode(rest).decode()}
            yield self._event({"audio": last})
            yield self._event({"audio": {"expires_at": audio["expires_at"]}})
        for index, call in enumerate(self._calls()):
            yield self._event({"tool_calls": [{"index": index, **call.model_dump()}]})
        yield self._event({}, self._last.finish_reason)
        if self._body.stream_options.include_usage:
            yield self._event({}) | {"choices": [], "usage": self._usage().model_dump()}
        yield "[DONE]"

    async def _delta(self, chunk: ReplyChunk | AudioChunk) -> dict[str, Any] | None:
        if isinstance(chunk, AudioChunk):
            assert self._audio
            # Clients join the base64 text, and each piece must also be whole samples.
            data = self._unsent + await self._audio.add(chunk)
            size = len(data) - len(data) % 6
            self._unsent = data[size:]
            return {"audio": {"data": base64.b64encode(data[:size]).decode()}} if size else None
        self._last = chunk
        if not (text := chunk.text):
            return None
        self._parts.append(text)
        return {"audio": {"transcript": text}} if self._audio else {"content": text}

    @property
    def _has_speech(self) -> bool:
        """A reply that only calls tools has no audio."""
        return bool(self._parts) or self._last.tool_calls is None

    def _event(self, delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        event = {**self._head, "object": "chat.completion.chunk", "choices": [choice]}
        return event | ({"usage": None} if self._body.stream_options.include_usage else {})

    def _calls(self) -> list[schemas.ToolCall]:
        calls = self._last.tool_calls or ()
        calls = calls if self._body.parallel_tool_calls else calls[:1]
        functions = (schemas.FunctionCall(name=c.name, arguments=c.arguments) for c in calls)
        return [schemas.ToolCall(id=new_call_id(), function=function) for function in functions]

    def _audio_id(self) -> dict[str, Any]:
        expires_at = int(time.time()) + AUDIO_ID_SECONDS
        sealed = self._context.service.signer.seal("audio", "".join(self._parts), expires_at)
        return {"id": sealed, "expires_at": expires_at}

    def _usage(self) -> Usage:
        prompt, output = self._last.prompt_tokens, self._last.offset
        return Usage(prompt_tokens=prompt, completion_tokens=output, total_tokens=prompt + output)
