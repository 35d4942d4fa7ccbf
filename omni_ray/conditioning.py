"""Brings a voice's features from the encoder straight to each stage that wants some."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from omni_ray.link import Source
from omni_ray.payload import Payload
from omni_ray.stages import Chunks, StageName


class Conditioning:
    """One request's. The encoder runs once, when the first stage is about to start."""

    def __init__(self, encode: Callable[[], Chunks]) -> None:
        self._encode = encode
        self._lock = asyncio.Lock()
        self._parts: dict[str, Payload] | None = None

    async def before(self, source: Source, stage: StageName) -> Source:
        async with aclosing(source):
            async with self._lock:
                if self._parts is None:
                    async with aclosing(self._encode()) as chunks:
                        self._parts = {chunk.need("to", str): chunk async for chunk in chunks}
            # Even if it is empty, so that a stage never waits to learn that it has none.
            yield Payload(self._parts.get(stage), kept=True)
            async for chunk in source:
                yield chunk
