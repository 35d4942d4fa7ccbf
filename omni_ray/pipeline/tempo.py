"""Changes the speed of an audio stream, for a model whose talker cannot."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

from omni_ray.media.tempo import Tempo
from omni_ray.messages import AudioChunk, Stream


class TempoTail(AudioChunk):
    """The few samples that the filter still held when the stream ended."""


async def at_speed(chunks: Stream[AudioChunk], speed: float) -> Stream[AudioChunk]:
    """Stretch each chunk, and drop its word times."""
    tempo = None
    async with aclosing(chunks):
        async for chunk in chunks:
            tempo = tempo or Tempo(speed, chunk.sample_rate)
            audio = await asyncio.to_thread(tempo.feed, chunk.audio)
            yield replace(chunk, audio=audio, words=None)
    if tempo:
        yield TempoTail(audio=tempo.feed(None), sample_rate=tempo.rate)
