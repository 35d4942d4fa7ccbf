"""When a stream's next piece is needed, and when it is worth a message."""

import time
from collections.abc import Callable, Sequence
from contextlib import aclosing

from omni_ray.messages import Chunks
from omni_ray.payload import Payload

# A stream that is silent so far can wait unheard, while one that is playing cannot.
UNHEARD_SECONDS = 0.75
# A message between processes costs about as much as a small model's token.
HELD_SHARE, LONGEST_HOLD = 0.25, 0.1
Clock = Callable[[], float]


class PlaybackClock:
    """Plays a stream from its first audio on. `due` is for a Worker."""

    def __init__(self, clock: Clock = time.monotonic) -> None:
        self._clock = clock
        self._runs_dry: float | None = None

    @property
    def due(self) -> float:
        return self._clock() + UNHEARD_SECONDS if self._runs_dry is None else self._runs_dry

    def give(self, seconds: float) -> None:
        self._runs_dry = max(self._runs_dry or 0, self._clock()) + seconds


async def head_start(chunks: Chunks, needed: Callable[[Payload], bool]) -> Chunks:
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
    """The first tokens go at once. Later ones wait for company, for a share of the reply's age."""

    def __init__(self, send: Callable[[list[int]], object], clock: Clock = time.monotonic) -> None:
        self._send, self._clock = send, clock
        self._held: list[int] = []
        self._began: float | None = None
        self._due = 0.0

    def add(self, tokens: Sequence[int]) -> None:
        self._held += tokens
        if (now := self._clock()) >= self._due:
            self._began = now if self._began is None else self._began
            self._due = now + min((now - self._began) * HELD_SHARE, LONGEST_HOLD)
            self.flush()

    def flush(self) -> None:
        if self._held:
            held, self._held = self._held, []
            self._send(held)
