"""Writes a chat's replies as an OpenAI chat completion, whole or as events."""

import asyncio
import base64
import io
import time
import uuid
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from omni_ray.api.context import RequestContext
from omni_ray.api.outputs.audio import AudioOutputStream
from omni_ray.api.outputs.logprobs import shown_logprob
from omni_ray.api.outputs.streaming import Events
from omni_ray.api.schemas import chat as schemas
from omni_ray.api.schemas.chat import ChatCompletion, ChatRequest, Reply, ReplyAudio, Usage
from omni_ray.media.encode import FormatName
from omni_ray.messages import (
    AudioChunk,
    ReplyChunk,
    SampledLogprob,
    Stream,
)
from omni_ray.runtime.streams import merge

AUDIO_ID_SECONDS = 7 * 24 * 3600
ReplyStream = Stream[ReplyChunk | AudioChunk]


@dataclass(frozen=True)
class _Delta:
    """One event's part of one choice."""

    index: int
    fields: dict[str, Any] = field(default_factory=dict)
    logprobs: Sequence[SampledLogprob] = ()
    finish_reason: str | None = None


class CompletionWriter:
    """Reads one stream for each choice, all at once."""

    def __init__(
        self, context: RequestContext, body: ChatRequest, model: str, replies: Sequence[ReplyStream]
    ) -> None:
        chat_id = f"chatcmpl-{uuid.uuid4().hex}"
        self._head: dict[str, Any] = {"id": chat_id, "created": int(time.time()), "model": model}
        self._include_usage = body.stream_options.include_usage
        self._choices = [_ChoiceWriter(context, body, *each) for each in enumerate(replies)]

    async def whole(self) -> str:
        async with aclosing(reduce(merge, (each.whole() for each in self._choices))) as finished:
            choices = sorted([choice async for choice in finished], key=lambda choice: choice.index)
        return ChatCompletion(**self._head, choices=choices, usage=self._usage()).model_dump_json()

    async def events(self) -> Events:
        head = self._head | {"object": "chat.completion.chunk"}
        async with aclosing(reduce(merge, (each.deltas() for each in self._choices))) as deltas:
            async for delta in deltas:
                choice = {
                    "index": delta.index,
                    "delta": delta.fields,
                    "logprobs": _logprobs(delta.logprobs).model_dump() if delta.logprobs else None,
                    "finish_reason": delta.finish_reason,
                }
                yield (
                    head | {"choices": [choice]} | ({"usage": None} if self._include_usage else {})
                )
        if self._include_usage:
            yield head | {"choices": [], "usage": self._usage().model_dump()}
        yield "[DONE]"

    def _usage(self) -> Usage:
        prompt = self._choices[0].last.prompt_tokens
        output = sum(choice.last.output_tokens for choice in self._choices)
        return Usage(prompt_tokens=prompt, completion_tokens=output, total_tokens=prompt + output)


class _ChoiceWriter:
    def __init__(
        self, context: RequestContext, body: ChatRequest, index: int, chunks: ReplyStream
    ) -> None:
        self._context, self._body, self._index, self._chunks = context, body, index, chunks
        self.last = ReplyChunk(text="")  # the last has the usage and the tool calls
        self._parts: list[str] = []
        self._file = io.BytesIO()
        self._unsent = b""
        self._audio = None
        if "audio" in body.modalities:
            chosen = body.audio.format or ("pcm" if body.stream else "wav")
            name: FormatName = "pcm" if chosen == "pcm16" else chosen
            file = None if body.stream else self._file
            self._audio = AudioOutputStream(context, "chat", name, file=file)

    async def whole(self) -> Stream[schemas.Choice]:
        """Yields the finished choice, once."""
        logprobs = [it async for chunk in self._chunks for it in (await self._read(chunk)).logprobs]
        text, calls = "".join(self._parts), self._calls()
        reply = Reply(content=None if calls and not text else text, tool_calls=calls or None)
        if self._audio and self._has_speech:
            await self._audio.finish()
            data = await asyncio.to_thread(base64.b64encode, self._file.getvalue())
            reply.content = None
            reply.audio = ReplyAudio(data=data.decode(), transcript=text, **self._audio_id())
        assert self.last.finish_reason
        yield schemas.Choice(
            index=self._index,
            message=reply,
            logprobs=await asyncio.to_thread(_logprobs, logprobs) if self._body.logprobs else None,
            finish_reason=self.last.finish_reason,
        )

    async def deltas(self) -> Stream[_Delta]:
        index, has_begun = self._index, False
        async for chunk in self._chunks:
            delta = await self._read(chunk)
            if not has_begun:
                has_begun, content = True, None if self._audio else ""
                yield _Delta(index, {"role": "assistant", "refusal": None, "content": content})
            if delta.fields or delta.logprobs:
                yield delta
        if self._audio and self._has_speech:
            rest = self._unsent + await self._audio.finish()
            audio = self._audio_id()
            # The id holds the transcript, so it cannot come sooner. Clients wait for the expiry.
            last = {"id": audio["id"], "transcript": "", "data": base64.b64encode(rest).decode()}
            yield _Delta(index, {"audio": last})
            yield _Delta(index, {"audio": {"expires_at": audio["expires_at"]}})
        for number, call in enumerate(self._calls()):
            yield _Delta(index, {"tool_calls": [{"index": number, **call.model_dump()}]})
        yield _Delta(index, finish_reason=self.last.finish_reason)

    async def _read(self, chunk: ReplyChunk | AudioChunk) -> _Delta:
        fields: dict[str, Any] = {}
        if isinstance(chunk, AudioChunk):
            assert self._audio
            # Clients join the base64 text, and each piece must also be whole samples.
            data = self._unsent + await self._audio.add(chunk)
            size = len(data) - len(data) % 6
            self._unsent = data[size:]
            if size:
                fields = {"audio": {"data": base64.b64encode(data[:size]).decode()}}
            return _Delta(self._index, fields)
        self.last = chunk
        if text := chunk.text:
            self._parts.append(text)
            fields = {"audio": {"transcript": text}} if self._audio else {"content": text}
        return _Delta(self._index, fields, chunk.logprobs or ())

    @property
    def _has_speech(self) -> bool:
        """A reply that only calls tools has no audio."""
        return bool(self._parts) or self.last.tool_calls is None

    def _calls(self) -> list[schemas.ToolCall]:
        calls = self.last.tool_calls or ()
        calls = calls if self._body.parallel_tool_calls else calls[:1]
        functions = (schemas.FunctionCall(name=c.name, arguments=c.arguments) for c in calls)
        return [schemas.ToolCall(id=schemas.new_call_id(), function=each) for each in functions]

    def _audio_id(self) -> dict[str, Any]:
        expires_at = int(time.time()) + AUDIO_ID_SECONDS
        sealed = self._context.service.signer.seal("audio", "".join(self._parts), expires_at)
        return {"id": sealed, "expires_at": expires_at}


def _logprobs(tokens: Sequence[SampledLogprob]) -> schemas.ChoiceLogprobs:
    content = [
        schemas.ContentLogprob(
            **dict(shown_logprob(token)), top_logprobs=list(map(shown_logprob, token.top))
        )
        for token in tokens
    ]
    return schemas.ChoiceLogprobs(content=content)
