"""What a replica's models are doing: how much work they have, and whether any of it is stuck."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager


class Activity:
    """Counts jobs and times steps, on any thread. A stream that waits on a peer has no job."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._jobs = 0
        self._job_seconds = 0.0
        self._counted = clock()
        self._steps: dict[Hashable, float] = {}

    @contextmanager
    def job(self) -> Iterator[None]:
        """Count work that is running on a model, or queued for one."""
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    @contextmanager
    def step(self) -> Iterator[None]:
        """Time one forward pass, so that a stuck one shows in `longest_step`."""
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
        """Make a meter. Each call of it gives the mean number of jobs since the call before."""
        before = self._count(0)

        def read() -> float:
            nonlocal before
            then, old = before
            now, new = before = self._count(0)
            return (new - old) / (now - then) if now > then else self._jobs

        return read

    def _count(self, change: int) -> tuple[float, float]:
        with self._lock:
            now = self._clock()
            self._job_seconds += self._jobs * (now - self._counted)
            self._jobs, self._counted = self._jobs + change, now
            return now, self._job_seconds
