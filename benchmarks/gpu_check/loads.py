"""Sends concurrent requests through a pipeline, and times them."""

import asyncio
import io
import time
from collections.abc import Iterator
from contextlib import ExitStack, aclosing, contextmanager
from dataclasses import dataclass
from statistics import median
from unittest import mock

import numpy as np
import soundfile

from benchmarks.gpu_check.families import Request
from omni_ray.messages import (
    AudioChunk,
    AudioInput,
    ChatMessage,
    ChatOptions,
    ReplyChunk,
    Stream,
    TextInput,
    TranscribeOptions,
    TranscriptChunk,
)
from omni_ray.payload import Array
from omni_ray.pipeline import Pipeline
from omni_ray.pipeline.job import Job, Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Sample

RATE = 16_000
CLIP_SECONDS = 5  # of a voice to clone, unless the reply is shorter
PROMPT_TOKENS = 200  # of a chat without audio
Figures = dict[str, float]


def sound(samples: int, seed: int | None = None) -> Array:
    """A warbling tone in faint noise, at 16 kHz."""
    random = np.random.default_rng(samples if seed is None else seed)
    time = np.arange(samples) / RATE
    sweep = np.sin(2 * np.pi * random.uniform(200, 900) * time * (1 + time)) * np.sin(9 * time)
    audio: Array = (0.4 * sweep + random.normal(0, 0.02, samples)).astype("f4")
    return audio


def text(tokens: int, seed: int) -> str:
    """Each letter is a token. No two seeds share a prefix for long, so none is in the cache."""
    return "".join(np.random.default_rng(seed).choice(list("bcdfghjklmnpqvwxz"), tokens))


@dataclass
class Reply:
    """Times are in seconds from the request."""

    first_token: float = 0
    first_audio: float = 0
    end: float = 0
    tokens: int = 0
    spoken: float = 0  # seconds of audio


class Load:
    """Makes requests that all differ. `voice` seeds the clip that they clone."""

    def __init__(self, pipeline: Pipeline, request: Request) -> None:
        self._pipeline, self._request, self._sent = pipeline, request, 0
        self.clones = request.spoken and pipeline.spec("speak").cloning is not None

    async def run(self, streams: int, voice: int = 0, ragged: bool = False) -> list[Reply]:
        """Start all the streams at once. If `ragged`, their inputs and voices differ in length."""
        requests = [
            self._open(voice + n * ragged, 1 - ragged * n / (2 * streams)) for n in range(streams)
        ]
        with self.capped():
            began = time.monotonic()
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(_read(chunks, began)) for chunks in requests]
        return [task.result() for task in tasks]

    @contextmanager
    def capped(self) -> Iterator[None]:
        with ExitStack() as patches:
            for name, cap in self._request.caps.items():
                patches.enter_context(mock.patch(f"omni_ray.models.{name}", cap))
            yield

    def _open(self, voice: int, scale: float) -> Stream[TranscriptChunk | ReplyChunk | AudioChunk]:
        request, pipeline, job = self._request, self._pipeline, Job(seed=self._sent)
        self._sent += 1
        audio = AudioInput(
            audio=sound(int(scale * request.seconds * RATE), job.seed), sample_rate=RATE
        )
        if request.task == "transcribe":  # sampled, since greedy decoding of noise loops
            options = TranscribeOptions(language="en", temperature=1.0)
            return pipeline.transcribe(job, stream_of([audio]), options)
        speaker = self.voice(voice, scale) if request.spoken else None
        if request.task == "speak" and speaker:
            said = TextInput(text=text(request.tokens, job.seed))
            return pipeline.speak(job, stream_of([said]), speaker)
        message = ChatMessage(role="user", content=text(int(scale * PROMPT_TOKENS), job.seed))
        if request.seconds:
            message["content"] = [{"type": "audio"}, {"type": "text", "text": text(10, job.seed)}]
        chat = ChatOptions(conversation={"messages": [message]}, max_tokens=request.tokens)
        return pipeline.chat(job, chat, speaker, [audio] if request.seconds else [])

    def voice(self, seed: int, scale: float = 1) -> Voice:
        if not self.clones:
            return Voice(self._pipeline.spec("speak").voices[0])
        file, seconds = io.BytesIO(), min(CLIP_SECONDS, self._request.tokens / 2)
        soundfile.write(file, sound(int(scale * seconds * RATE), seed), RATE, format="WAV")
        return Voice("clone", sample=Sample(file.getvalue(), text(15, seed)))


async def _read(chunks: Stream[TranscriptChunk | ReplyChunk | AudioChunk], began: float) -> Reply:
    reply = Reply()
    async with aclosing(chunks):
        async for chunk in chunks:
            reply.end = time.monotonic() - began
            if not isinstance(chunk, AudioChunk):
                reply.first_token = reply.first_token or reply.end
                reply.tokens += len(chunk.tokens)
            elif len(chunk.audio):
                if not np.isfinite(chunk.audio).all():
                    raise ArithmeticError("the audio is not finite")
                reply.first_audio = reply.first_audio or reply.end
                reply.spoken += len(chunk.audio) / chunk.sample_rate
    return reply


def figures(request: Request, replies: list[Reply]) -> Figures:
    """Medians over the streams, and throughput from the start to the last stream's end."""
    wall, tokens = max(reply.end for reply in replies), [reply.tokens for reply in replies]
    found: Figures = {}
    if request.spoken:
        firsts = [1000 * reply.first_audio for reply in replies]
        found |= {"first_audio_ms": median(firsts), "worst_ms": max(firsts)}
    if request.task == "chat" and replies[0].first_token:
        found["first_token_ms"] = 1000 * median(reply.first_token for reply in replies)
    if request.spoken or request.task == "transcribe":
        audio = [reply.spoken if request.spoken else request.seconds for reply in replies]
        found["rtf"] = median(r.end / seconds for r, seconds in zip(replies, audio, strict=True))
        found |= {"audio_s_per_s": sum(audio) / wall, "audio_s": median(audio)}
    if not request.spoken:
        found |= {"tokens_per_s": sum(tokens) / wall, "tokens": median(tokens)}
    return found | {"wall_s": wall}
