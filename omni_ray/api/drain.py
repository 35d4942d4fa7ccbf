"""Graceful shutdown of one gateway: refuse new work, and let running work finish by a deadline."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TypeVar

from omni_ray.errors import ShuttingDown

T = TypeVar("T")
# A stream is cut at the deadline, and has this long to tell its client why.
LAST_WORD_SECONDS = 1


class Drain:
    """Counts running requests and sockets. Use it on one event loop."""

    def __init__(self) -> None:
        self.begun = asyncio.Event()
        self._ends_at: float | None = None  # on the loop's clock
        self._timeouts: dict[asyncio.Timeout, float] = {}  # each one's seconds past the deadline
        self._running = 0
        self._idle = asyncio.Event()
        self._cut = False

    async def run(self, seconds: float) -> bool:
        """Drain, and return once nothing runs. False means that the deadline cut some work."""
        if self._ends_at is None:
            self._ends_at = asyncio.get_running_loop().time() + seconds
            for timeout, extra in self._timeouts.items():
                timeout.reschedule(self._ends_at + extra)
            self.begun.set()
        if self._running:
            await self._idle.wait()
        return not self._cut

    @asynccontextmanager
    async def work(self) -> AsyncIterator[None]:
        """One request or socket. Raises ShuttingDown if it comes too late, or runs too long."""
        if self.begun.is_set():
            raise ShuttingDown("the server is shutting down, and takes no new requests")
        self._running += 1
        try:
            async with self.deadline(LAST_WORD_SECONDS):
                yield
        finally:
            self._running -= 1
            if self.begun.is_set() and not self._running:
                self._idle.set()

    @asynccontextmanager
    async def deadline(self, extra: float = 0) -> AsyncIterator[None]:
        """Cancel the block so many seconds after the deadline, and raise ShuttingDown."""
        timeout = asyncio.timeout_at(None if self._ends_at is None else self._ends_at + extra)
        try:
            async with timeout:
                self._timeouts[timeout] = extra
                yield
        except TimeoutError:
            if not timeout.expired():  # it is the block's own
                raise
            self._cut = True
            problem = "the server is shutting down, and this did not finish in `drain_seconds`"
            raise ShuttingDown(problem) from None
        finally:
            del self._timeouts[timeout]

    async def until_deadline(self, stream: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        """The stream, which raises ShuttingDown at the deadline, so that its reader can say so."""
        async with aclosing(stream):
            while True:
                async with self.deadline():
                    try:
                        item = await anext(stream)
                    except StopAsyncIteration:
                        return
                yield item
