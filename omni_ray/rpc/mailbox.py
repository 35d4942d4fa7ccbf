"""A stage's end of one call: its inputs so far, and how much more it may emit."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any

from omni_ray.errors import StageTimeout
from omni_ray.payload import BULK, Payload, Reference
from omni_ray.rpc.protocol import WINDOW, Ack, CallInput, CallOutput, SlowFetch, Start, weight

Fetch = Callable[[Reference], Awaitable[Mapping[str, Any]]]
SLOW_FETCH = 0.2  # seconds


class Mailbox:
    def __init__(self, start: Start, report: Callable[[CallOutput], None], fetch: Fetch) -> None:
        self._timeout = start.timeout
        self._report = report
        self._fetch = fetch
        self._closed = False
        self._loop = asyncio.get_running_loop()
        self._inputs: deque[Payload | asyncio.Task[Payload]] = deque()
        self._ended = False
        self._unread = 0
        self._mail = asyncio.Event()
        self._accept(start.first_input)

    def deliver(self, feed: CallInput) -> None:
        """Safe on any thread."""
        self._loop.call_soon_threadsafe(self._accept, feed)

    async def inputs(self) -> AsyncGenerator[Payload, None]:
        taken = 0
        while True:
            await self._until(lambda: bool(self._inputs) or self._ended)
            if not self._inputs:
                return
            waiting = self._inputs.popleft()
            chunk = waiting if isinstance(waiting, Payload) else await waiting
            taken += weight(chunk)
            if taken >= WINDOW // 2 and not self._ended:
                self._report(Ack(taken))
                taken = 0
            yield chunk

    async def sent(self, chunk: Payload) -> None:
        """Count a chunk as sent, and wait until there is room for another."""
        self._unread += weight(chunk)
        await self._until(lambda: self._unread < WINDOW)

    def close(self) -> None:
        self._closed = True
        for waiting in self._inputs:
            if (
                isinstance(waiting, asyncio.Task)
                and not waiting.cancel()
                and not waiting.cancelled()
            ):
                waiting.exception()  # or asyncio logs it as forgotten

    async def _opened(self, chunk: Payload) -> Payload:
        async def complain() -> None:
            while True:
                await asyncio.sleep(SLOW_FETCH)
                self._report(SlowFetch())

        complaining = asyncio.create_task(complain())
        try:
            return Payload(chunk, bulk=await self._fetch(chunk[BULK]))
        finally:
            complaining.cancel()

    def _accept(self, feed: CallInput) -> None:
        for chunk in () if self._closed else feed.inputs:
            # Fetched at once, a tensor outlives its producer's node.
            is_far = isinstance(chunk.get(BULK), Reference)
            self._inputs.append(asyncio.create_task(self._opened(chunk)) if is_far else chunk)
        self._ended |= feed.ended
        self._unread -= feed.acked
        self._mail.set()
        self._mail = asyncio.Event()

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            try:
                async with asyncio.timeout(self._timeout):
                    await self._mail.wait()
            except TimeoutError:
                raise StageTimeout(f"the gateway sent nothing for {self._timeout:g} s") from None
