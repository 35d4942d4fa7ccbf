"""Runs many requests at once, and no more than the server will take."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Generic, TypeVar

from omni_ray.cli.client import Busy, Unavailable
from omni_ray.errors import OmniError

Job = TypeVar("Job")
Result = TypeVar("Result")
RETRY_SECONDS = 60  # for one job, on a server that fails or is restarting
BUSY_SECONDS = 600  # for a server that takes none of our jobs
PROBE_SECONDS = 30  # between tries of one more request than the server last took
LONGEST_BACKOFF = 8


@dataclass(frozen=True)
class JobOutcome(Generic[Job, Result]):
    """A job's result, or else its error."""

    job: Job
    result: Result | None = None
    error: OmniError | OSError | None = None


def run_jobs(
    jobs: Iterable[Job], work: Callable[[Job], Result], concurrency: int
) -> Generator[JobOutcome[Job, Result], None, None]:
    """Call `work` on each job in threads, and yield the outcomes as they finish.

    A 429 lowers the concurrency, and the job waits its turn. After a 503 or a lost connection,
    it is tried again with backoff. Closing the generator starts no more.
    """
    pending, throttle = iter(jobs), _Throttle(concurrency)
    finished = SimpleQueue[JobOutcome[Job, Result] | BaseException]()

    def run(job: Job) -> None:
        try:
            finished.put(JobOutcome(job, result=throttle.call(lambda: work(job))))
        except (OmniError, OSError) as error:
            finished.put(JobOutcome(job, error=error))
        except BaseException as bug:
            finished.put(bug)

    def start_next() -> int:
        for job in pending:
            # Not an executor's thread, for which Ctrl-C would wait until its request ended.
            threading.Thread(target=run, args=(job,), daemon=True).start()
            return 1
        return 0

    try:
        running = sum(start_next() for _ in range(concurrency))
        while running:
            if isinstance(outcome := finished.get(), BaseException):
                raise outcome
            running += start_next() - 1
            yield outcome
    finally:
        throttle.close()


class _Throttle:
    """Limits the requests in flight to what the server last took, and obeys its `Retry-After`."""

    def __init__(self, concurrency: int) -> None:
        self._changed = threading.Condition()
        self._most = self._limit = concurrency
        self._in_flight = 0
        self._is_closed = False
        self._paused_until = self._limit_set_at = self._succeeded_at = time.monotonic()

    def call(self, request: Callable[[], Result]) -> Result:
        backoff, waited = 0.5, 0.0
        while True:
            try:
                with self._turn():
                    result = request()
            except Busy as refusal:
                if not self._slow_down(refusal.retry_after or 1):
                    raise
            except Unavailable as failure:
                if waited >= RETRY_SECONDS:
                    raise
                time.sleep(wait := max(min(failure.retry_after or 0, RETRY_SECONDS), backoff))
                backoff, waited = min(2 * backoff, LONGEST_BACKOFF), waited + wait
            else:
                self._speed_up()
                return result

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self._acquire()
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def _acquire(self) -> None:
        with self._changed:
            while not self._is_closed:
                pause = self._paused_until - time.monotonic()
                if pause <= 0 and self._in_flight < self._limit:
                    self._in_flight += 1
                    return
                self._changed.wait(pause if pause > 0 else None)
        raise OmniError("the run was stopped")

    def _slow_down(self, seconds: float) -> bool:
        """Returns whether it is still worth waiting for the server."""
        with self._changed:
            now, others = time.monotonic(), self._in_flight
            self._limit, self._limit_set_at = max(min(self._limit, others), 1), now
            if not others and now + seconds - self._succeeded_at > BUSY_SECONDS:
                return False
            self._paused_until = max(self._paused_until, now + min(seconds, BUSY_SECONDS))
            return True

    def _speed_up(self) -> None:
        with self._changed:
            now = self._succeeded_at = time.monotonic()
            if self._limit < self._most and now - self._limit_set_at >= PROBE_SECONDS:
                self._limit, self._limit_set_at = self._limit + 1, now
