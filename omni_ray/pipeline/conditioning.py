"""Voice conditioning: sends a cloned voice's features from the encoder to each later stage."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from omni_ray.messages import StageName, Stream, VoiceFeatures
from omni_ray.payload import Payload
from omni_ray.rpc.protocol import Source
from omni_ray.stages import KEPT


class Conditioning:
    """One request's voice features. The encoder runs once, when the first stage needs them."""

    def __init__(self, encode: Callable[[], Stream[VoiceFeatures]]) -> None:
        self._encode = encode
        self._lock = asyncio.Lock()
        self._features: dict[StageName, VoiceFeatures] | None = None

    async def before(self, source: Source, stage: StageName) -> Source:
        """A stage's inputs, with its part of the voice in front."""
        async with aclosing(source):
            async with self._lock:
                if self._features is None:
                    async with aclosing(self._encode()) as chunks:
                        self._features = {chunk.to: chunk async for chunk in chunks}
            # Sent even if it is empty, so that a stage never waits to learn that it has none.
            yield Payload(self._features.get(stage), **{KEPT: True})
            async for chunk in source:
                yield chunk
