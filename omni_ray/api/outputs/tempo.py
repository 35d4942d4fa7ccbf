"""Changes the speed of an audio stream, for a model whose talker cannot."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from typing import TypeVar

from omni_ray.media.tempo import Tempo
from omni_ray.messages import AudioChunk, Stream

T = TypeVar("T")


class TempoTail(AudioChunk):
    """The few samples that the filter still held when the stream ended."""


async def at_speed(chunks: Stream[T], speed: float) -> Stream[T | AudioChunk]:
    """Stretch each `AudioChunk`, and drop its word times. Other chunks pass as they are."""
    tempo = None
    async with aclosing(chunks):
        async for chunk in chunks:
            if isinstance(chunk, AudioChunk):
                tempo = tempo or Tempo(speed, chunk.sample_rate)
                audio = await asyncio.to_thread(tempo.feed, chunk.audio)
                yield replace(chunk, audio=audio, words=None)
            else:
                yield chunk
    if tempo:
        yield TempoTail(audio=tempo.feed(None), sample_rate=tempo.rate)
