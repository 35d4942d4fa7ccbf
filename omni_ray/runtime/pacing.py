"""Pacing of streams: playback deadlines, a head start against gaps, and bundling of tokens."""

import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

from omni_ray.messages import Stream

# The deadline of a stream's first audio. A late start is less audible than a gap.
UNHEARD_SECONDS = 0.75
# A message between processes costs about as much as a small model's token.
HELD_SHARE, LONGEST_HOLD = 0.25, 0.1
BATCH_MESSAGES = 32  # each second, for all the replies of a batch
LONGEST_BUSY_HOLD = 0.25  # seconds, however large the batch
OPENING_TOKENS = 32  # a first clause has no more
Clock = Callable[[], float]
T = TypeVar("T")


class PlaybackClock:
    """Estimates when a client's audio buffer runs dry. `due` is that deadline, for a `Batcher`."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._runs_dry: float | None = None

    @property
    def due(self) -> float:
        return self._clock() + UNHEARD_SECONDS if self._runs_dry is None else self._runs_dry

    def add_audio(self, seconds: float) -> None:
        """Count audio that was sent to the client."""
        self._runs_dry = max(self._runs_dry or 0, self._clock()) + seconds


async def head_start(chunks: Stream[T], needed: Callable[[T], bool]) -> Stream[T]:
    """Holds the first chunk until the second is ready, if `needed`. A late start beats a gap."""
    async with aclosing(chunks):
        if (first := await anext(chunks, None)) is None:
            return
        second = await anext(chunks, None) if needed(first) else None
        yield first
        if second is not None:
            yield second
        async for chunk in chunks:
            yield chunk


class TokenBundler:
    """Coalesces tokens into fewer messages, holding them for a share of the reply's age at most.

    Text that is read, or spoken by the clause, needs no such haste. With `ends_clause`, tokens are
    held for the longest time from the start, and longer in a large batch. But a reply's opening
    clauses, for which a listener waits, each go as soon as a token follows them.
    """

    def __init__(
        self,
        send: Callable[[list[int]], object],
        clock: Clock = time.monotonic,
        ends_clause: Callable[[int], bool] | None = None,
    ) -> None:
        self._send, self._clock, self._ends_clause = send, clock, ends_clause
        self._held: list[int] = []
        self._opening: list[int] = []
        self._began: float | None = None
        self._due, self._batch_size = 0.0, 1

    def add(self, tokens: Sequence[int], batch_size: int = 1) -> None:
        self._held += tokens
        self._batch_size = batch_size
        if self._completes_an_opening_clause(tokens):
            self._due = self._clock()
        self.flush_if_due()

    def flush_if_due(self) -> None:
        """Also for a reply that is passed over, whose next token may be long in coming."""
        if self._held and (now := self._clock()) >= self._due:
            self._began = now if self._began is None else self._began
            self._due = now + self._hold(age=now - self._began)
            self.flush()

    def flush(self) -> None:
        if self._held:
            held, self._held = self._held, []
            self._send(held)

    def _hold(self, age: float) -> float:
        if self._ends_clause:
            return min(max(self._batch_size / BATCH_MESSAGES, LONGEST_HOLD), LONGEST_BUSY_HOLD)
        return min(age * HELD_SHARE, LONGEST_HOLD)

    def _completes_an_opening_clause(self, tokens: Sequence[int]) -> bool:
        if not self._ends_clause or len(self._opening) >= OPENING_TOKENS:
            return False
        last = max(len(self._opening) - 1, 0)
        self._opening += tokens
        return any(map(self._ends_clause, self._opening[last:-1]))
