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
from omni_ray.api.outputs.logprobs import content_logprobs
from omni_ray.api.outputs.reply import FinishedReply, ReplyEvents, ReplyStart, ReplyTextDelta
from omni_ray.api.outputs.streaming import Events
from omni_ray.api.schemas import chat as schemas
from omni_ray.api.schemas.chat import ChatCompletion, ChatRequest, Reply, ReplyAudio, Usage
from omni_ray.media.encode import FormatName
from omni_ray.messages import AudioChunk, SampledLogprob, Stream
from omni_ray.runtime.streams import merge

AUDIO_ID_SECONDS = 7 * 24 * 3600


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
        self, context: RequestContext, body: ChatRequest, model: str, replies: Sequence[ReplyEvents]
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
        prompt = self._choices[0].end.prompt_tokens
        output = sum(choice.end.output_tokens for choice in self._choices)
        return Usage(prompt_tokens=prompt, completion_tokens=output, total_tokens=prompt + output)


class _ChoiceWriter:
    end: FinishedReply  # once its reply has been read

    def __init__(
        self, context: RequestContext, body: ChatRequest, index: int, reply: ReplyEvents
    ) -> None:
        self._context, self._body, self._index, self._reply = context, body, index, reply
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
        async for part in self._reply:
            if isinstance(part, AudioChunk):
                await self._encode(part)
            elif isinstance(part, FinishedReply):
                self.end = part
        end = self.end
        text = end.text or ""
        reply = Reply(content=text if self._has_words else None)
        reply.tool_calls = list(end.tool_calls) or None
        if self._audio and self._has_words:
            await self._audio.finish()
            data = await asyncio.to_thread(base64.b64encode, self._file.getvalue())
            reply.content = None
            reply.audio = ReplyAudio(data=data.decode(), transcript=text, **self._audio_id())
        logprobs = await asyncio.to_thread(_logprobs, end.logprobs) if self._body.logprobs else None
        yield schemas.Choice(
            index=self._index, message=reply, logprobs=logprobs, finish_reason=end.finish_reason
        )

    async def deltas(self) -> Stream[_Delta]:
        index = self._index
        async for part in self._reply:
            if isinstance(part, ReplyStart):
                content = None if self._audio else ""
                yield _Delta(index, {"role": "assistant", "refusal": None, "content": content})
            elif isinstance(part, ReplyTextDelta):
                if part.text or part.logprobs:
                    yield _Delta(index, self._text_fields(part.text), part.logprobs)
            elif isinstance(part, AudioChunk):
                if data := await self._encode(part):
                    yield _Delta(index, {"audio": {"data": base64.b64encode(data).decode()}})
            else:
                self.end = part
        if self._audio and self._has_words:
            rest = self._unsent + await self._audio.finish()
            audio = self._audio_id()
            # The id holds the transcript, so it cannot come sooner. Clients wait for the expiry.
            last = {"id": audio["id"], "transcript": "", "data": base64.b64encode(rest).decode()}
            yield _Delta(index, {"audio": last})
            yield _Delta(index, {"audio": {"expires_at": audio["expires_at"]}})
        for number, call in enumerate(self.end.tool_calls):
            yield _Delta(index, {"tool_calls": [{"index": number, **call.model_dump()}]})
        yield _Delta(index, finish_reason=self.end.finish_reason)

    def _text_fields(self, text: str) -> dict[str, Any]:
        if not text:
            return {}
        return {"audio": {"transcript": text}} if self._audio else {"content": text}

    async def _encode(self, chunk: AudioChunk) -> bytes:
        """The next bytes to stream. Clients join their base64, and each must be whole samples."""
        assert self._audio
        data = self._unsent + await self._audio.add(chunk)
        size = len(data) - len(data) % 6
        self._unsent = data[size:]
        return data[:size]

    @property
    def _has_words(self) -> bool:
        """A reply that only calls tools has neither content nor audio."""
        return bool(self.end.text) or not self.end.tool_calls

    def _audio_id(self) -> dict[str, Any]:
        expires_at = int(time.time()) + AUDIO_ID_SECONDS
        sealed = self._context.service.signer.seal("audio", self.end.text or "", expires_at)
        return {"id": sealed, "expires_at": expires_at}


def _logprobs(tokens: Sequence[SampledLogprob]) -> schemas.ChoiceLogprobs:
    return schemas.ChoiceLogprobs(content=content_logprobs(tokens))
