"""What a replica's models are doing: how much work they have, and whether any of it is stuck."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager


class Activity:
    """Safe on any thread. A stream that waits for its input, or for its client, has no job here."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._jobs = 0
        self._job_seconds = 0.0
        self._counted = clock()
        self._steps: dict[Hashable, float] = {}

    @contextmanager
    def job(self) -> Iterator[None]:
        """Work that a model is doing, or that waits for one."""
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    @contextmanager
    def step(self) -> Iterator[None]:
        """One run of a model."""
        self.stepping(key := object(), True)
        try:
            yield
        finally:
            self.stepping(key, False)

    def stepping(self, key: Hashable, busy: bool) -> None:
        """For an engine that only reports its steps: one has ended, and perhaps another begun."""
        with self._lock:
            self._steps.pop(key, None)
            if busy:
                self._steps[key] = self._clock()

    @property
    def longest_step(self) -> float:
        with self._lock:
            return max((self._clock() - began for began in self._steps.values()), default=0)

    def backlog(self) -> Callable[[], float]:
        """A meter. Each reading is the mean number of jobs since the one before."""
        before = self._count(0)

        def read() -> float:
            nonlocal before
            (then, old), before = before, self._count(0)
            now, new = before
            return (new - old) / (now - then) if now > then else self._jobs

        return read

    def _count(self, change: int) -> tuple[float, float]:
        with self._lock:
            now = self._clock()
            self._job_seconds += self._jobs * (now - self._counted)
            self._jobs, self._counted = self._jobs + change, now
            return now, self._job_seconds
