"""How many streams a stage holds, and so how many a gateway admits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from omni_ray.config import Limits


@dataclass(frozen=True)
class Capacity:
    """The streams of one replica, or of several. None is no bound."""

    streams: int | None = None  # typical ones, whose caches fit in GPU memory
    max_batch: int | None = None

    @staticmethod
    def least(capacities: Sequence["Capacity"]) -> "Capacity":
        """That of a route through all of these."""
        streams = (c.streams for c in capacities if c.streams is not None)
        batches = (c.max_batch for c in capacities if c.max_batch is not None)
        return Capacity(min(streams, default=None), min(batches, default=None))

    def share(self, replicas: int, gateways: int) -> "Capacity":
        """Each gateway's part of so many replicas."""

        def part(count: int | None) -> int | None:
            return count and math.ceil(count * replicas / gateways)

        return Capacity(part(self.streams), part(self.max_batch))

    def admitted(self, explicit: int | None = None) -> int:
        """The limit on requests, or on sessions. Streams beyond a batch only take turns."""
        if explicit is not None:
            return explicit
        limit = max(self.max_batch or 0, Limits().requests)
        return min(limit, self.streams or limit)


# A stage on the CPU, or one whose needs are unknown, keeps the limits at their defaults.
UNPLANNED = Capacity(max_batch=0)
