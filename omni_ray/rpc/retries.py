"""The retry policy of a stage call. A request that kills each replica must not take them all."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from omni_ray.errors import (
    GivenUp,
    ModelNotLoaded,
    ModelRemoved,
    ReferenceLost,
    StageLost,
    StageSilent,
)
from omni_ray.rpc.sender import InputSender

IN_A_ROW = 3  # with no output between them
IN_ALL = 4
FORGIVEN_SECONDS = 30  # a replica that served it for so long did not die of it
# Between calls that a replica refuses for lack of their model. The pause grows with the wait.
SHORTEST_PAUSE, LONGEST_PAUSE = 0.02, 1
REMOVED_SECONDS = 0.5  # of asking for an old replica that still has a removed model


@dataclass
class RetryBudget:
    """Counts one call's failures of one kind."""

    in_a_row: int = 0
    in_all: int = 0

    def add(self, progressed: bool, seconds: float) -> None:
        if progressed:
            self.in_a_row = 0
            if seconds >= FORGIVEN_SECONDS:
                self.in_all = 0
        self.in_a_row += 1
        self.in_all += 1

    @property
    def too_many(self) -> bool:
        return self.in_a_row >= IN_A_ROW or self.in_all >= IN_ALL

    @property
    def last_chance(self) -> bool:
        return self.in_a_row == IN_A_ROW - 1


class RetryPolicy:
    """Decides whether one call is tried again, and which of its tensors are made again first."""

    def __init__(self, quarantine: asyncio.Lock, timeout: float) -> None:
        self._quarantine, self._timeout = quarantine, timeout
        self._deaths, self._lost_tensors = RetryBudget(), RetryBudget()
        self._refused_at: float | None = None  # the first of the refusals in a row

    @asynccontextmanager
    async def quarantined(self) -> AsyncIterator[AsyncExitStack]:
        """Calls on their last chance run one at a time, so only the guilty one fails again.

        Closing the stack lets the next call in.
        """
        async with AsyncExitStack() as turn:
            if self._deaths.last_chance:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._timeout / 2):
                        await turn.enter_async_context(self._quarantine)
            yield turn

    def count(self, error: StageLost | ReferenceLost, progressed: bool, seconds: float) -> None:
        """Count an attempt that failed after so many seconds. Raises GivenUp if it was the last."""
        self._refused_at = None
        budget = self._deaths if isinstance(error, StageLost) else self._lost_tensors
        budget.add(progressed, seconds)
        if budget.too_many:
            raise GivenUp(f"{error.message}, {budget.in_all} times for this request") from None

    async def wait_for_model(self, refusal: ModelNotLoaded) -> None:
        """Pause after a replica has refused the call. Raises the refusal once time is up."""
        self._refused_at = self._refused_at or time.monotonic()
        waited = time.monotonic() - self._refused_at
        if waited >= (REMOVED_SECONDS if isinstance(refusal, ModelRemoved) else self._timeout):
            raise refusal
        await asyncio.sleep(min(SHORTEST_PAUSE + waited / 4, LONGEST_PAUSE))


def mark_lost_tensors(error: StageLost | ReferenceLost, sender: InputSender) -> None:
    references = sender.references
    if isinstance(error, ReferenceLost):
        likely = [each for each in references if each.suspected() or each in sender.lost]
        sender.lost = likely if len(likely) > len(sender.lost) else references
        return
    # Ray may ask a lost node for the copy that it had, and wait half a minute for an answer.
    if isinstance(error, StageSilent):
        sender.lost = references
    for reference in references:
        reference.suspected = lambda: True
