"""Dynamic batching: runs a model for many requests on its own thread, most urgent first."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from omni_ray.errors import StageFailed
from omni_ray.runtime import Runtime
from omni_ray.runtime.metrics import BATCH_SIZE, COMPUTE_TIME, QUEUE_TIME
from omni_ray.runtime.priority import Priority, call_priority
from omni_ray.runtime.time_share import POLL_SECONDS, Rank, TimeShare

logger = logging.getLogger(__name__)
In = TypeVar("In")
Out = TypeVar("Out")
RunBatch = Callable[[list[In]], list[Out]]
AHEAD_SECONDS = 2  # live work that is not due for so long is no more urgent than interactive


def log_retry(runtime: Runtime, size: int, error: Exception) -> None:
    """Say that a batch failed, which would otherwise show only as low throughput."""
    kind = type(error).__name__  # its message might hold a user's text
    logger.warning("stage=%s a batch of %d failed with %s; retrying", runtime.stage, size, kind)


@dataclass(eq=False)
class _Job(Generic[In, Out]):
    item: In
    kind: Hashable
    due: float
    result: Future[Out]
    queued: float = field(default_factory=time.monotonic)
    priority: Priority = field(default_factory=call_priority.get)

    def rank(self, now: float) -> Rank:
        is_ahead = self.due > now + AHEAD_SECONDS
        return Rank(max(self.priority, Priority.INTERACTIVE) if is_ahead else self.priority)


class Batcher(Generic[In, Out]):
    """Batches whatever queued up during the previous batch. It never waits to fill one.

    Jobs go by their calls' priorities, under a `TimeShare`, and then earliest deadline first.
    """

    def __init__(
        self,
        run: RunBatch[In, Out],
        runtime: Runtime,
        max_batch: int = 1,
        lanes: int = 1,
        overtakes: bool = False,
    ) -> None:
        """`lanes` is how many batches run at once. With more than one, `run` must be thread-safe.

        With `overtakes`, so must it: a job then starts beside less urgent ones that fill the lanes.
        """
        self._lanes, self._time_share = lanes, TimeShare(runtime.cores)
        self._running: list[Rank] = []
        self._run, self._runtime, self._max_batch = run, runtime, max_batch
        self._jobs: list[_Job[In, Out]] = []
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._loop, daemon=True, name=runtime.stage)
            for _ in range(lanes + overtakes)
        ]
        for thread in self._threads:
            thread.start()

    async def submit(self, item: In, *, kind: Hashable = None, due: float | None = None) -> Out:
        """Only items of one `kind` share a batch. `due` is a monotonic time; now by default."""
        with self._runtime.activity.job():
            return await asyncio.wrap_future(self._enqueue(item, kind, due))

    def warm_up(self, item: In) -> Out:
        """Run an item on the batcher's own thread, whose pools and buffers start cold."""
        return self._enqueue(item, None, None).result()

    def check_health(self) -> None:
        if not all(thread.is_alive() for thread in self._threads):
            raise StageFailed(f"the {self._runtime.stage}'s worker has stopped")

    def _enqueue(self, item: In, kind: Hashable, due: float | None) -> Future[Out]:
        result: Future[Out] = Future()
        with self._changed:
            self._jobs.append(_Job(item, kind, time.monotonic() if due is None else due, result))
            self._changed.notify()
        return result

    def _loop(self) -> None:
        while True:
            rank = self._serve(*self._next_batch())
            with self._changed:
                self._running.remove(rank)

    def _next_batch(self) -> tuple[Rank, list[_Job[In, Out]]]:
        with self._changed:
            while not (rank := self._next_rank(now := time.monotonic())):
                self._changed.wait(POLL_SECONDS if self._jobs else None)
            self._jobs.sort(key=lambda job: (job.rank(now) != rank, job.rank(now), job.due))
            batch = [job for job in self._jobs if job.kind == self._jobs[0].kind]
            del batch[self._max_batch :]
            self._jobs = [job for job in self._jobs if job not in batch]
            self._running.append(rank)
        return rank, [job for job in batch if job.result.set_running_or_notify_cancel()]

    def _next_rank(self, now: float) -> Rank | None:
        ranks = {job.rank(now) for job in self._jobs}
        if len(self._running) >= self._lanes:
            ranks = {rank for rank in ranks if rank < min(self._running)}
        return self._time_share.choose(ranks) if ranks else None

    def _serve(self, rank: Rank, batch: list[_Job[In, Out]]) -> Rank:
        if not batch:
            return rank
        record, stage = self._runtime.metrics.record, self._runtime.stage
        started = time.monotonic()
        for job in batch:
            record(QUEUE_TIME, started - job.queued, stage=stage)
        with self._runtime.activity.step(), self._time_share.step(rank):
            self._execute(batch)
        for job in batch:
            del job.result  # an error's traceback holds the job, so the job must not hold the error
        record(COMPUTE_TIME, time.monotonic() - started, stage=stage)
        record(BATCH_SIZE, len(batch), stage=stage)
        return rank

    def _execute(self, batch: list[_Job[In, Out]]) -> None:
        try:
            results = list(zip(batch, self._run([job.item for job in batch]), strict=True))
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
                return
            log_retry(self._runtime, len(batch), error)
        else:
            for job, result in results:
                job.result.set_result(result)
            return
        # Retry each alone, so that only the guilty one fails. In the handler, the traceback would
        # still hold the batch's tensors, and one that ran out of memory would do so again.
        for job in batch:
            self._execute([job])
