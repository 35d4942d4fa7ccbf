"""Carries one request's tokens from an engine's thread to the caller's event loop."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from omni_ray.runtime.streams import drain

Delivery = list[int] | Exception | None  # an error or None ends the stream


class TokenChannel:
    """A queue that is made and read on the event loop, and written from any thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Delivery] = asyncio.Queue()
        self._closed = False

    def deliver(self, item: Delivery) -> None:
        with suppress(RuntimeError):  # the loop has closed, so nobody is reading
            self._loop.call_soon_threadsafe(self._put, item)

    async def read(self) -> AsyncGenerator[list[int], None]:
        """Yield all the tokens that have arrived since the last read."""
        try:
            while True:
                items = [await self._queue.get()]
                items += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
                if tokens := [token for item in items if isinstance(item, list) for token in item]:
                    yield tokens
                if isinstance(items[-1], Exception):
                    raise items[-1]
                if items[-1] is None:
                    return
        finally:  # an error's traceback holds this frame and this channel, so neither may hold it
            self._closed, items = True, []
            drain(self._queue)

    def _put(self, item: Delivery) -> None:
        if not self._closed:
            self._queue.put_nowait(item)
