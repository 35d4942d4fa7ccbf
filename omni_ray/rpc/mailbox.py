"""The mailbox of one call in a replica: its input queue, and flow control for its output."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from omni_ray.errors import StageTimeout
from omni_ray.payload import BULK, Payload, Reference
from omni_ray.rpc.protocol import WINDOW, Ack, CallInput, CallOutput, SlowFetch, Start, weight

Fetch = Callable[[Reference], Awaitable[Mapping[str, Any]]]
SLOW_FETCH = 0.2  # seconds


class Mailbox:
    """Queues inputs, fetches their bulk, and times out if the gateway sends nothing."""

    def __init__(self, start: Start, report: Callable[[CallOutput], None], fetch: Fetch) -> None:
        self._timeout = start.timeout
        self._report = report
        self._fetch = fetch
        self._closed = False
        self._loop = asyncio.get_running_loop()
        self._inputs: deque[Payload | asyncio.Task[Payload]] = deque()
        self._ended = False
        self._unacked = 0
        self._delivered = asyncio.Event()
        self._reported_at = time.monotonic()
        self._accept(start.first_input)

    def deliver(self, message: CallInput) -> None:
        """Add inputs and acks. Safe on any thread."""
        self._loop.call_soon_threadsafe(self._accept, message)

    def report_progress(self) -> None:
        """Keep a call from timing out while its work or its queue moves. Safe on any thread."""
        if not self._closed and time.monotonic() - self._reported_at > self._timeout / 8:
            self._reported_at = time.monotonic()
            with suppress(RuntimeError):  # a closed loop must not end the model's thread
                self._loop.call_soon_threadsafe(self._report, Ack(0))

    async def inputs(self) -> AsyncGenerator[Payload, None]:
        used = 0
        while True:
            await self._until(lambda: bool(self._inputs) or self._ended)
            if not self._inputs:
                return
            # No local holds the fetch, or its error and this frame would be a reference cycle.
            if isinstance(self._inputs[0], Payload):
                chunk = self._inputs[0]
            else:
                chunk = await self._inputs[0]
            self._inputs.popleft()
            used += weight(chunk)
            if used >= WINDOW // 2 and not self._ended:
                self._report(Ack(used))
                used = 0
            yield chunk

    async def sent(self, chunk: Payload) -> None:
        """Count a chunk as sent, and wait until there is room for another."""
        self._unacked += weight(chunk)
        await self._until(lambda: self._unacked < WINDOW)

    def close(self) -> None:
        self._closed = True
        for fetch in self._inputs:
            if isinstance(fetch, asyncio.Task) and not fetch.cancel() and not fetch.cancelled():
                fetch.exception()  # or asyncio logs it as forgotten
        self._inputs.clear()

    async def _with_bulk(self, chunk: Payload) -> Payload:
        async def report_slowness() -> None:
            while True:
                await asyncio.sleep(SLOW_FETCH)
                self._report(SlowFetch())

        reporting = asyncio.create_task(report_slowness())
        try:
            return Payload(chunk, bulk=await self._fetch(chunk[BULK]))
        finally:
            reporting.cancel()

    def _accept(self, message: CallInput) -> None:
        if self._closed:
            return
        for chunk in message.inputs:
            if isinstance(chunk.get(BULK), Reference):
                # Fetched at once, a tensor outlives its producer's node.
                self._inputs.append(asyncio.create_task(self._with_bulk(chunk)))
            else:
                self._inputs.append(chunk)
        self._ended |= message.ended
        self._unacked -= message.acked
        self._delivered.set()
        self._delivered = asyncio.Event()

    async def _until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            try:
                async with asyncio.timeout(self._timeout):
                    await self._delivered.wait()
            except TimeoutError:
                raise StageTimeout(f"the gateway sent nothing for {self._timeout:g} s") from None
