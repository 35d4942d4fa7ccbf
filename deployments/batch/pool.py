"""Maps files to results with a Ray Data actor pool."""

import asyncio
import json
import logging
import math
import warnings
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import astuple, replace
from typing import Any, cast

import pyarrow as pa
import ray.data

from deployments.batch.sizing import PoolSize, stage_plans
from deployments.watchdog import frozen_heap, watch
from omni_ray.archive.job import BatchJob
from omni_ray.archive.listing import InputFile
from omni_ray.archive.places import Place
from omni_ray.archive.progress import note
from omni_ray.archive.rows import ResultRow
from omni_ray.archive.worker import BatchWorker, FileResult, blank_row

# A block is one task, and what a crash repeats. Short files share one, as a task has its cost.
BLOCK_FILES, BLOCK_AUDIO_BYTES, BLOCK_TEXT_BYTES = 16, 2**22, 2**12
ROUNDS = 8  # of blocks for each worker, at the least, so that the workers end together
START_FAILURES = 2  # in a row, of workers that cannot load the model
RESULTS = pa.schema({"row": pa.large_string(), "audio": pa.large_binary()})


class BatchActor:
    """Ray Data's callable class. Its tasks share one event loop and one copy of the weights."""

    def __init__(self, job: BatchJob, source: Place, size: PoolSize) -> None:
        with frozen_heap():
            plans = stage_plans(job, size.gpus)
            self._worker = BatchWorker(job, source, plans, size.cpus, size.gpus)
        for name, stage in self._worker.stages.items():
            watch(stage.host, self._worker.runtimes[name], job.args.limits.step_seconds)
        self._slots = asyncio.Semaphore(size.concurrency)

    async def __call__(self, block: pa.Table) -> AsyncIterator[pa.Table]:
        groups = map(json.loads, block["files"].to_pylist())
        files = [InputFile(*fields) for group in groups for fields in group]
        results = await asyncio.gather(*map(self._process, files))
        rows = [{"row": result.row.model_dump_json(), "audio": result.audio} for result in results]
        yield pa.Table.from_pylist(rows, RESULTS)

    async def _process(self, file: InputFile) -> FileResult:
        async with self._slots:
            return await self._worker.process(file)


def process_files(
    job: BatchJob, source: Place, files: Sequence[InputFile], size: PoolSize, runtime_env: Any
) -> Iterator[FileResult]:
    """One result for each file, as they finish.

    A dead worker's files are left over, and run again. What is left over once more is halved,
    until a file that kills every worker is alone, and takes no other with it.
    """
    done: set[str] = set()

    def run(blocks: Sequence[Sequence[InputFile]], pool: PoolSize) -> Iterator[FileResult]:
        for result in _map_blocks(job, source, blocks, pool, runtime_env):
            done.add(result.row.path)
            yield result

    def run_again(group: Sequence[InputFile]) -> Iterator[FileResult]:
        if not group:
            return
        note(f"Doing {len(group)} again, after a worker died")
        yield from run([[file] for file in group], replace(size, concurrency=1))
        left = [file for file in group if file.name not in done]
        if left and len(group) == 1:
            yield FileResult(blank_row(job, source, left[0], "each worker that tried it died"))
        else:
            yield from run_again(left[: len(left) // 2])
            yield from run_again(left[len(left) // 2 :])

    yield from run(blocks_of(job, files, size), size)
    yield from run_again([file for file in files if file.name not in done])


def blocks_of(job: BatchJob, files: Sequence[InputFile], size: PoolSize) -> list[list[InputFile]]:
    """The largest files come first, so that none is begun as the others end."""
    most_files = min(len(files) // (ROUNDS * size.workers * size.concurrency), BLOCK_FILES)
    most_bytes = BLOCK_TEXT_BYTES if job.task == "speak" else BLOCK_AUDIO_BYTES
    blocks: list[list[InputFile]] = []
    for file in sorted(files, key=lambda file: -file.size):
        last = blocks[-1] if blocks else []
        if 0 < len(last) < most_files and sum(it.size for it in (*last, file)) <= most_bytes:
            last.append(file)
        else:
            blocks.append([file])
    return blocks


def _map_blocks(
    job: BatchJob,
    source: Place,
    blocks: Sequence[Sequence[InputFile]],
    size: PoolSize,
    runtime_env: Any,
) -> Iterator[FileResult]:
    _configure_ray_data()
    workers = min(size.workers, len(blocks))
    # One more than it works on, as the next takes a while to come. But the first worker to load
    # must not take the others' share.
    tasks = min(size.concurrency + (size.concurrency > 1), math.ceil(len(blocks) / workers))
    pool = ray.data.ActorPoolStrategy(
        size=workers,
        max_concurrent_calls_per_actor=tasks,
        max_tasks_in_flight_per_actor=tasks,
    )
    items = [{"files": json.dumps([astuple(file) for file in block])} for block in blocks]
    results = ray.data.from_items(items, override_num_blocks=len(items)).map_batches(
        BatchActor,
        fn_constructor_args=(job, source, size),
        compute=pool,
        batch_size=None,
        batch_format="pyarrow",
        num_cpus=size.cpus,
        num_gpus=size.gpus,
        # Ray would repeat a fatal file for ever, and wait for a node that has gone. Ray Data
        # replaces the actor instead.
        max_restarts=0,
        runtime_env=runtime_env,
    )
    for table in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for values in cast(pa.Table, table).to_pylist():
            yield FileResult(ResultRow.model_validate_json(values["row"]), values["audio"])


def _configure_ray_data() -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.max_errored_blocks = -1
    context.max_consecutive_actor_init_deaths = START_FAILURES
    context.execution_no_progress_timeout_s = -1  # a file may take hours; the watchdog times steps
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # for `max_restarts`
    logger = logging.getLogger("ray.data")
    logger.propagate = False
    logger.handlers = [handler for handler in logger.handlers if handler.name != "console"]
