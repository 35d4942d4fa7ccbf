"""A stage's end of one call: its inputs so far, and how much more it may emit."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable

from omni_ray.errors import StageTimeout
from omni_ray.payload import Payload
from omni_ray.transport import WINDOW, Feed, Opening, Taken, weight


class Mailbox:
    def __init__(self, opening: Opening, report: Callable[[Taken], None]) -> None:
        self._patience = opening.patience
        self._report = report
        self._loop = asyncio.get_running_loop()
        self._inputs: deque[Payload] = deque()
        self._ended = False
        self._unread = 0
        self._mail = asyncio.Event()
        self._accept(opening.feed)

    def deliver(self, feed: Feed) -> None:
        """Safe on any thread."""
        self._loop.call_soon_threadsafe(self._accept, feed)

    async def inputs(self) -> AsyncIterator[Payload]:
        taken = 0
        while True:
            await self._until(lambda: bool(self._inputs) or self._ended)
            if not self._inputs:
                return
            chunk = self._inputs.popleft()
            taken += weight(chunk)
            if taken >= WINDOW // 2 and not self._ended:
                self._report(Taken(taken))
                taken = 0
            yield chunk

    async def sent(self, chunk: Payload) -> None:
        """Count a chunk as sent, and wait until there is room for another."""
        self._unread += weight(chunk)
        await self._until(lambda: self._unread < WINDOW)

    def _accept(self, feed: Feed) -> None:
        self._inputs += feed.inputs
        self._ended |= feed.ended
        self._unread -= feed.read
        self._mail.set()
        self._mail = asyncio.Event()

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            try:
                async with asyncio.timeout(self._patience):
                    await self._mail.wait()
            except TimeoutError:
                raise StageTimeout(f"the gateway sent nothing for {self._patience:g} s") from None
