"""A talker's codes, drawn one by one. After a restart, the earlier ones come without the model."""

from collections.abc import Callable, Sequence
from typing import Generic

import numpy as np

from omni_ray.engines.sampling import rng_at
from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder, Row
from omni_ray.models.common.speech.shapes import CODES_PER_SECOND
from omni_ray.payload import Array, Payload
from omni_ray.runtime.pacing import PlaybackClock

Rule = Callable[[Array, np.random.Generator], int]


class CodeSampler(Generic[Row]):
    """For utterance `number` of a request. Each of its chunks has what was `drawn` for it."""

    def __init__(
        self,
        stepper: IncrementalDecoder[Row],
        seed: int,
        number: int,
        listener: PlaybackClock,
        emitted: Sequence[Payload],
    ) -> None:
        self.codes: list[int] = []
        self._stepper, self._listener = stepper, listener
        self._seed = int(rng_at(seed, "utterance", number).integers(2**63))
        self._known: list[int] = [code for chunk in emitted for code in chunk["drawn"]]
        self._sent = 0

    async def next(self, context: DecodeContext[Row], rule: Rule) -> int:
        if (place := len(self.codes)) < len(self._known):
            code = self._known[place]
        else:
            random, due = rng_at(self._seed, "talker", place), self._listener.due
            code, _ = await self._stepper.step(context, lambda row: rule(row, random), due=due)
            self._listener.give(1 / CODES_PER_SECOND)
        self.codes.append(code)
        return code

    def since_last(self) -> list[int]:
        first, self._sent = self._sent, len(self.codes)
        return self.codes[first:]
