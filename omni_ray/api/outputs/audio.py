"""Encodes the vocoder's chunks as one audio file."""

import asyncio
from typing import IO

from omni_ray.api.context import RequestContext
from omni_ray.media.encode import FORMATS, SAMPLE_RATE, AudioWriter, FormatName, Pipe
from omni_ray.messages import AudioChunk
from omni_ray.pipeline.tempo import TempoTail


class AudioOutputStream:
    """A response's audio and its metrics. Each call returns its new bytes, or writes to `file`."""

    def __init__(
        self,
        context: RequestContext,
        endpoint: str,
        name: FormatName,
        rate: int = SAMPLE_RATE,
        file: IO[bytes] | None = None,
    ) -> None:
        self.seconds = 0.0
        self._context = context
        self._endpoint = endpoint
        self._compresses = bool(FORMATS[name].codec)
        self._pipe = Pipe()
        self._writer = AudioWriter(file or self._pipe, name, rate)

    async def add(self, chunk: AudioChunk) -> bytes:
        if self._compresses:
            await asyncio.to_thread(self._writer.write, chunk.audio, chunk.sample_rate)
        else:
            self._writer.write(chunk.audio, chunk.sample_rate)
        if isinstance(chunk, TempoTail):  # like the codec's own tail: uncounted, sent by `finish`
            return b""
        if len(chunk.audio) and not self.seconds:
            self._context.record_first_audio(self._endpoint)
        self.seconds += len(chunk.audio) / chunk.sample_rate
        return self._pipe.drain()

    async def finish(self) -> bytes:
        await asyncio.to_thread(self._writer.finish)
        self._context.record_real_time_factor(self._endpoint, self.seconds)
        return self._pipe.drain()
