"""Samples a talker's codes one by one, and replays those that an earlier replica sampled."""

from collections.abc import Callable, Sequence
from typing import Generic

import numpy as np

from omni_ray.engines.sampling import key_at, rng_at
from omni_ray.engines.torch.incremental import Choose, DecodeContext, IncrementalDecoder, Row
from omni_ray.models.common.speech.messages import SampledCodes
from omni_ray.models.common.speech.shapes import CODES_PER_SECOND
from omni_ray.payload import Array, Payload
from omni_ray.runtime.pacing import PlaybackClock

Rule = Callable[[Array, np.random.Generator], int]


class CodeSampler(Generic[Row]):
    """Samples the codes of one utterance. `emitted` has the `SampledCodes` of its chunks so far."""

    def __init__(
        self,
        decoder: IncrementalDecoder[Row],
        seed: int,
        utterance: int,
        playback: PlaybackClock,
        emitted: Sequence[Payload],
    ) -> None:
        self.codes: list[int] = []
        self._decoder, self._playback = decoder, playback
        self._seed = int(rng_at(seed, "utterance", utterance).integers(2**63))
        self._replayed = [code for state in emitted for code in SampledCodes.of(state).drawn]
        self._sent = 0

    async def sample(self, context: DecodeContext[Row], rule: Callable[[int], Choose]) -> int:
        """The next code. `rule` takes the key of its noise. A replayed code needs no model."""
        if (position := len(self.codes)) < len(self._replayed):
            code = self._replayed[position]
        else:
            choose = rule(key_at(self._seed, "talker", position))
            code, _ = await self._decoder.step(context, choose, due=self._playback.due)
            self._playback.add_audio(1 / CODES_PER_SECOND)
        self.codes.append(code)
        return code

    async def next(self, context: DecodeContext[Row], rule: Rule) -> int:
        """`sample`, by a rule that reads the logits on the host."""
        rng = rng_at(self._seed, "talker", len(self.codes))
        return await self.sample(context, lambda _: lambda logits: rule(logits, rng))

    def since_last(self) -> list[int]:
        """The codes since this was last called, for the next chunk's `SampledCodes`."""
        first, self._sent = self._sent, len(self.codes)
        return self.codes[first:]
