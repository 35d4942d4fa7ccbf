"""Asks Serve's controller from an event loop, without waiting long for a slow or absent head."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, TypeVar

from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

T = TypeVar("T")
FRESH_SECONDS = 0.1  # requests within this time share an answer
STALE_SECONDS = 5  # an older answer is worse than none


class ControllerQuery(Generic[T]):
    """A blocking question. It runs in a thread, one at a time however many callers wait."""

    def __init__(self, ask: Callable[[], T]) -> None:
        self._ask = ask
        self._asking: asyncio.Future[None] | None = None
        self._answer: T | None = None
        self._answered_at = 0.0

    async def answer(self, seconds: float) -> T | None:
        """A new answer if one comes in time, or else a recent one, or None."""
        if self._age > FRESH_SECONDS:
            if not self._asking or self._asking.done():
                self._asking = asyncio.ensure_future(asyncio.to_thread(self._refresh))
            await asyncio.wait([self._asking], timeout=seconds)
        return self._answer if self._age < STALE_SECONDS else None

    @property
    def _age(self) -> float:
        return time.monotonic() - self._answered_at

    def _refresh(self) -> None:
        with suppress(RayError, RayServeException):  # the head may be down
            self._answer, self._answered_at = self._ask(), time.monotonic()
