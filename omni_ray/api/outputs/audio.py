"""The vocoder's chunks, as the bytes of one file."""

import asyncio
from typing import IO

from omni_ray.api.context import RequestContext
from omni_ray.media.encode import FORMATS, SAMPLE_RATE, AudioWriter, FormatName, Pipe
from omni_ray.media.tempo import Tempo
from omni_ray.payload import Payload


class AudioOutputStream:
    """With a `file`, the audio goes there. Without, each call returns its new bytes."""

    def __init__(
        self,
        context: RequestContext,
        endpoint: str,
        name: FormatName,
        rate: int = SAMPLE_RATE,
        file: IO[bytes] | None = None,
        speed: float = 1.0,
    ) -> None:
        self.seconds = 0.0
        self._context = context
        self._endpoint = endpoint
        self._compresses = bool(FORMATS[name].codec)
        self._speed = speed
        self._tempo: Tempo | None = None
        self._pipe = Pipe()
        self._writer = AudioWriter(file or self._pipe, name, rate)

    async def add(self, chunk: Payload) -> bytes:
        audio, rate = chunk.array("audio"), chunk.need("sample_rate", int)
        if self._speed != 1:
            self._tempo = self._tempo or Tempo(self._speed, rate)
            audio = await asyncio.to_thread(self._tempo.feed, audio)
        if self._compresses:
            await asyncio.to_thread(self._writer.write, audio, rate)
        else:
            self._writer.write(audio, rate)
        if len(audio) and not self.seconds:
            self._context.first_audio(self._endpoint)
        self.seconds += len(audio) / rate
        return self._pipe.drain()

    async def finish(self) -> bytes:
        if self._tempo:
            await asyncio.to_thread(self._writer.write, self._tempo.feed(None), self._tempo.rate)
        await asyncio.to_thread(self._writer.finish)
        self._context.handled_audio(self._endpoint, self.seconds)
        return self._pipe.drain()
