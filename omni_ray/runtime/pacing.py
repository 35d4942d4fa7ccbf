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
YOUNG = 0.5  # seconds; after them, a tenth of a second more is a small part of the wait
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

    Text that is read or spoken by the clause needs no such haste. With `ends_clause`, tokens are
    held for the longest time, but a young reply's clause goes as soon as a token follows it.
    """

    def __init__(
        self,
        send: Callable[[list[int]], object],
        clock: Clock = time.monotonic,
        ends_clause: Callable[[int], bool] | None = None,
    ) -> None:
        self._send, self._clock, self._ends_clause = send, clock, ends_clause
        self._last: Sequence[int] = ()
        self._held: list[int] = []
        self._began: float | None = None
        self._due = 0.0

    def add(self, tokens: Sequence[int]) -> None:
        self._held += tokens
        now = self._clock()
        self._began = now if self._began is None else self._began
        age, followed = now - self._began, [*self._last, *tokens[:-1]]
        self._last = tokens[-1:]
        has_clause = self._ends_clause and age < YOUNG and any(map(self._ends_clause, followed))
        if has_clause or now >= self._due:
            ramped = min(age * HELD_SHARE, LONGEST_HOLD)
            self._due = now + (LONGEST_HOLD if self._ends_clause else ramped)
            self.flush()

    def flush(self) -> None:
        if self._held:
            held, self._held = self._held, []
            self._send(held)
