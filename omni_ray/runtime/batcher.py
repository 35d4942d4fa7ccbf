"""Dynamic batching: runs a model for many requests on its own thread, earliest deadline first."""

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

logger = logging.getLogger(__name__)
In = TypeVar("In")
Out = TypeVar("Out")
RunBatch = Callable[[list[In]], list[Out]]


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


class Batcher(Generic[In, Out]):
    """Batches whatever queued up during the previous batch. It never waits to fill one."""

    def __init__(
        self, run: RunBatch[In, Out], runtime: Runtime, max_batch: int = 1, lanes: int = 1
    ) -> None:
        """`lanes` is the number of threads. With more than one, `run` must be thread-safe."""
        self._run, self._runtime, self._max_batch = run, runtime, max_batch
        self._jobs: list[_Job[In, Out]] = []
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
            self._serve(self._next_batch())

    def _next_batch(self) -> list[_Job[In, Out]]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs)
            self._jobs.sort(key=lambda job: job.due)
            batch = [job for job in self._jobs if job.kind == self._jobs[0].kind]
            del batch[self._max_batch :]
            self._jobs = [job for job in self._jobs if job not in batch]
        return [job for job in batch if job.result.set_running_or_notify_cancel()]

    def _serve(self, batch: list[_Job[In, Out]]) -> None:
        if not batch:
            return
        record, stage = self._runtime.metrics.record, self._runtime.stage
        started = time.monotonic()
        for job in batch:
            record(QUEUE_TIME, started - job.queued, stage=stage)
        with self._runtime.activity.step():
            self._execute(batch)
        for job in batch:
            del job.result  # an error's traceback holds the job, so the job must not hold the error
        record(COMPUTE_TIME, time.monotonic() - started, stage=stage)
        record(BATCH_SIZE, len(batch), stage=stage)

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
