"""Dynamic batching: runs a model for many requests on its own thread, most urgent first."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from omni_ray.errors import StageFailed
from omni_ray.runtime import Runtime
from omni_ray.runtime.metrics import BATCH_SIZE, COMPUTE_TIME, QUEUE_TIME
from omni_ray.runtime.priority import Priority, call_priority, call_progress
from omni_ray.runtime.time_share import POLL_SECONDS, Rank, TimeShare

logger = logging.getLogger(__name__)
In = TypeVar("In")
Out = TypeVar("Out")
Steps = Generator[None, None, Out]  # yields wherever it may be preempted
RunBatch = Callable[[list[In]], list[Out] | Steps[list[Out]]]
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
    report_progress: Callable[[], None] = field(default_factory=call_progress.get)

    def rank(self, now: float) -> Rank:
        is_ahead = self.due > now + AHEAD_SECONDS
        return Rank(max(self.priority, Priority.INTERACTIVE) if is_ahead else self.priority)


class _Batch(NamedTuple):
    """A batch that has begun. Each `next` of `steps` runs it to its next preemption point."""

    rank: Rank
    steps: Iterator[None]


class Batcher(Generic[In, Out]):
    """Batches whatever queued up during the previous batch. It never waits to fill one.

    Jobs go by their calls' priorities, under a `TimeShare`, and then earliest deadline first.
    A `run` that takes long can be a generator: more urgent work goes first wherever it yields.
    """

    def __init__(
        self, run: RunBatch[In, Out], runtime: Runtime, max_batch: int = 1, lanes: int = 1
    ) -> None:
        """`lanes` is the number of threads. With more than one, `run` must be thread-safe."""
        self._run, self._runtime, self._max_batch = run, runtime, max_batch
        self._time_share = TimeShare(runtime.cores)
        self._jobs: list[_Job[In, Out]] = []
        self._paused: list[_Batch] = []
        self._changed = threading.Condition()
        self._threads = [
            threading.Thread(target=self._loop, daemon=True, name=runtime.stage)
            for _ in range(lanes)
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
            self._step(self._next_batch())

    def _next_batch(self) -> _Batch:
        with self._changed:
            while not (rank := self._next_rank(now := time.monotonic())):
                self._changed.wait(POLL_SECONDS if self._jobs or self._paused else None)
            if paused := next((batch for batch in self._paused if batch.rank == rank), None):
                self._paused.remove(paused)
                return paused
            self._jobs.sort(key=lambda job: (job.rank(now) != rank, job.rank(now), job.due))
            jobs = [job for job in self._jobs if job.kind == self._jobs[0].kind]
            del jobs[self._max_batch :]
            self._jobs = [job for job in self._jobs if job not in jobs]
        wanted = [job for job in jobs if job.result.set_running_or_notify_cancel()]
        return _Batch(rank, self._serve(wanted))

    def _next_rank(self, now: float) -> Rank | None:
        ranks = {job.rank(now) for job in self._jobs} | {batch.rank for batch in self._paused}
        return self._time_share.choose(ranks) if ranks else None

    def _step(self, batch: _Batch) -> None:
        with self._runtime.activity.step(), self._time_share.step(batch.rank):
            has_more = next(batch.steps, False) is None
        if has_more:
            with self._changed:
                self._paused.append(batch)

    def _serve(self, batch: list[_Job[In, Out]]) -> Iterator[None]:
        if not batch:
            return
        record, stage = self._runtime.metrics.record, self._runtime.stage
        started = time.monotonic()
        for job in batch:
            record(QUEUE_TIME, started - job.queued, stage=stage)
        self._report_progress(batch)
        for _ in self._execute(batch):
            paused = time.monotonic()
            yield
            started += time.monotonic() - paused  # which is no time of its own
            self._report_progress(batch)
        for job in batch:
            del job.result  # an error's traceback holds the job, so the job must not hold the error
        record(COMPUTE_TIME, time.monotonic() - started, stage=stage)
        record(BATCH_SIZE, len(batch), stage=stage)

    def _report_progress(self, batch: list[_Job[In, Out]]) -> None:
        """A job does not time out while its priority's queue moves."""
        stepped = {job.priority for job in batch}
        with self._changed:
            jobs = [*batch, *self._jobs]
        for job in jobs:
            if job.priority in stepped:
                job.report_progress()

    def _execute(self, batch: list[_Job[In, Out]]) -> Iterator[None]:
        try:
            outputs = self._run([job.item for job in batch])
            if isinstance(outputs, Generator):
                outputs = yield from outputs
            results = list(zip(batch, outputs, strict=True))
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
            yield from self._execute([job])


def to_the_end(steps: Steps[Out]) -> Out:
    """Run a preemptible computation without a `Batcher`."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: Out = end.value
        return result
