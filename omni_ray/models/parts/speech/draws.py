"""A talker's codes, drawn one by one. After a restart, the earlier ones come without the model."""

from collections.abc import Callable, Sequence
from typing import Generic

import numpy as np

from omni_ray.engines.pacing import Listener
from omni_ray.engines.sampling import random_at
from omni_ray.engines.stepper import Context, Row, Stepper
from omni_ray.models.parts.speech.shapes import CODES_PER_SECOND
from omni_ray.payload import Array, Payload

Rule = Callable[[Array, np.random.Generator], int]


class Draws(Generic[Row]):
    """For utterance `number` of a request. Each of its chunks has what was `drawn` for it."""

    def __init__(
        self,
        stepper: Stepper[Row],
        seed: int,
        number: int,
        listener: Listener,
        emitted: Sequence[Payload],
    ) -> None:
        self.codes: list[int] = []
        self._stepper, self._listener = stepper, listener
        self._seed = int(random_at(seed, "utterance", number).integers(2**63))
        self._known: list[int] = [code for chunk in emitted for code in chunk["drawn"]]
        self._sent = 0

    async def next(self, context: Context[Row], rule: Rule) -> int:
        if (place := len(self.codes)) < len(self._known):
            code = self._known[place]
        else:
            random, due = random_at(self._seed, "talker", place), self._listener.due
            code, _ = await self._stepper.step(context, lambda row: rule(row, random), due=due)
            self._listener.give(1 / CODES_PER_SECOND)
        self.codes.append(code)
        return code

    def since_last(self) -> list[int]:
        first, self._sent = self._sent, len(self.codes)
        return self.codes[first:]
