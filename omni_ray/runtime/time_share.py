"""Strict priorities without starvation: work that is passed over still gets a share of the time."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from omni_ray.runtime.core_claims import CoreClaims
from omni_ray.runtime.priority import Priority

SHARE = 0.1  # of the time, for each rank that is passed over
LONGEST_WAIT_SECONDS = 5  # between its steps, however long they take
LONGEST_CLAIM_SECONDS = 0.25  # a step may be far shorter than the one before it
POLL_SECONDS = 0.01  # while another replica has the cores


class Rank(NamedTuple):
    """A class of work. Lower ranks go first."""

    priority: Priority  # which other replicas see
    level: int = 0  # orders the work of one priority


class _LastStep(NamedTuple):
    ended: float
    seconds: float

    @property
    def next_is_owed_at(self) -> float:
        return self.ended + min(self.seconds * (1 / SHARE - 1), LONGEST_WAIT_SECONDS)


class TimeShare:
    """Chooses the rank of a model's next step."""

    def __init__(
        self, cores: CoreClaims | None = None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._cores, self._clock = cores, clock
        self._last: dict[Rank, _LastStep] = {}

    def choose(self, ranks: Collection[Rank]) -> Rank | None:
        """The most urgent of the ranks that have work, unless another is owed a step.

        None says to ask again in `POLL_SECONDS`, as another replica has more urgent work.
        """
        owed = {
            rank: self._last.get(rank, _LastStep(0, 0)).next_is_owed_at for rank in sorted(ranks)
        }
        if owed[rank := min(owed, key=owed.__getitem__)] <= self._clock():
            return rank
        first = min(ranks)
        return None if self._cores and self._cores.outranked(first.priority) else first

    @contextmanager
    def step(self, rank: Rank) -> Iterator[None]:
        """Time a step, and claim the node's cores for it."""
        started = self._clock()
        expected = self._last[rank].seconds if rank in self._last else 0
        if self._cores:
            self._cores.claim(rank.priority, min(expected, LONGEST_CLAIM_SECONDS))
        try:
            yield
        finally:
            ended = self._clock()
            self._last[rank] = _LastStep(ended, ended - started)
            if self._cores:
                self._cores.claim(rank.priority, 0)
