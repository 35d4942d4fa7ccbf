"""The driver of a batch: finds what is left to do, runs the pool, and stores the results."""

import io
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import ray
from ray.exceptions import RayError

from deployments.batch.pool import process_files
from deployments.batch.sizing import PoolOptions, PoolSize, worker_gpus, workers_that_fit
from deployments.launch.entries import Tree
from deployments.launch.layouts import IMPORT_PATHS, find_config
from deployments.launch.preflight import download_weights, read_config
from deployments.launch.start import config_error_in
from omni_ray.api.schemas.speech import SpeechFields
from omni_ray.archive.job import BatchJob, TaskOptions
from omni_ray.archive.listing import InputFile, output_names
from omni_ray.archive.places import Place
from omni_ray.archive.progress import Progress, note
from omni_ray.archive.results import BatchResults
from omni_ray.archive.worker import FileResult, blank_row
from omni_ray.config import Args, parse
from omni_ray.errors import ConfigError, OmniError

# A journal file is written this often: soon in a short run, and seldom in one of days.
FLUSH_SECONDS, FLUSH_SHARE = (1, 30), 0.05


class BatchRun:
    """Its constructor checks all that can be checked without Ray."""

    def __init__(
        self, config: str, source: str, output: str, options: TaskOptions, overwrite: bool
    ) -> None:
        self._application = _application(config)
        self._source, self._overwrite = Place.of(source), overwrite
        self.results = BatchResults(Place.of(output))
        args = parse(Args, self._application.get("args") or {}, "args")
        self._job = job = BatchJob.of(args, options)
        listing = self._source.listing(job.kind)
        if not listing.files:
            raise OmniError(f"{listing.empty_note}; --task says what to do with files")
        if listing.ignored:
            note(listing.ignored_note)
        if not overwrite and (clash := self._clash(listing.files)):
            problem = f"{self.results.file.path} has {clash}"
            raise OmniError(f"{problem}; give another output, or --overwrite to delete its rows")
        self._audio_names = self._name_audio(listing.files)
        pending = listing.files if overwrite else self._not_done(listing.files)
        self._pending = {file.name: file for file in pending}
        self._skipped = len(listing.files) - len(pending)
        self.progress = Progress(len(pending), sum(map(_work, pending)))

    @property
    def summary(self) -> str:
        return self.progress.summary(self._skipped)

    def run(self, options: PoolOptions, connect: Callable[[], None], here: bool) -> None:
        """`connect` starts Ray if it will run `here`, and otherwise joins a cluster."""
        readable = [file for file in self._pending.values() if not _problem(file)]
        if readable:
            gpus = worker_gpus(options, self._job, self._application, here)
            self.results.check_writable()
            if here:
                download_weights(self._job.models)
            connect()
            size = self._pool_size(options, gpus, here, len(readable))
        if self._overwrite:
            self.results.clear()
        with self.progress, self._flushing():
            for file in self._pending.values():
                if problem := _problem(file):
                    self._refuse(file, problem)
            if readable:
                self._process(readable, size)
        self.results.finish()

    def _clash(self, files: Sequence[InputFile]) -> str | None:
        """Earlier rows that this run would mix with its own, or replace."""
        job, source = self._job, self._source.url
        for task, model, flags in self.results.made_by - {
            (job.task, job.model.spec.name, job.flags)
        }:
            return f"rows of --task {task} --model {model} {flags}".strip()
        for file in files:
            if other := self.results.other_input(file, source):
                return f"a row for another {file.name!r}, from {other}"
        return None

    def _name_audio(self, files: Sequence[InputFile]) -> dict[str, str]:
        if not isinstance(fields := self._job.fields, SpeechFields):
            return {}
        names = output_names((file.name for file in files), f".{fields.response_format}")
        return {name: f"{self.results.audio_folder}/{audio}" for name, audio in names.items()}

    def _not_done(self, files: Sequence[InputFile]) -> list[InputFile]:
        folder = self.results.folder
        stored = (folder / self.results.audio_folder).files() if self._audio_names else {}

        def is_done(file: InputFile) -> bool:
            audio = self._audio_names.get(file.name)
            return self.results.has(file, audio) and (not audio or (folder / audio).path in stored)

        return [file for file in files if not is_done(file)]

    def _pool_size(self, options: PoolOptions, gpus: float, here: bool, files: int) -> PoolSize:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        size = PoolSize.of(options, self._job, gpus, nodes)
        if not any(workers_that_fit(node, size.cpus, gpus) for node in nodes):
            if here:
                raise ConfigError(f"a worker needs {size.each}, which this machine does not have")
            note(f"Waiting for a node with {size.each}")
        workers = min(size.workers, files)
        pool = f"{workers} worker{'s' * (workers > 1)} of {size.each}"
        note(f"{files} to {self._job.task} with '{self._job.model.spec.name}', on {pool}")
        return size

    def _process(self, files: Sequence[InputFile], size: PoolSize) -> None:
        runtime_env = self._application.get("runtime_env") or {}
        try:
            for result in process_files(self._job, self._source, files, size, runtime_env):
                self._store(result)
        except RayError as error:
            raise OmniError(config_error_in(str(error)) or f"Ray failed: {error}") from None

    def _store(self, result: FileResult) -> None:
        row, file = result.row, self._pending[result.row.path]
        if result.audio is not None:
            row.audio = self._audio_names[file.name]
            (self.results.folder / row.audio).write(io.BytesIO(result.audio))
        self.results.add(row)
        if row.error:
            self.progress.fail(file.location, row.error, _work(file))
        else:
            self.progress.succeed(_work(file))

    def _refuse(self, file: InputFile, problem: str) -> None:
        if _is_utf8(file.name):
            self._store(FileResult(blank_row(self._job, self._source, file, problem)))
        else:
            self.progress.fail(file.location, problem, _work(file))

    @contextmanager
    def _flushing(self) -> Iterator[None]:
        started, ended = time.monotonic(), threading.Event()
        least, most = FLUSH_SECONDS

        def loop() -> None:
            while not ended.wait(min(least + FLUSH_SHARE * (time.monotonic() - started), most)):
                try:
                    self.results.flush()
                except OmniError as error:  # the rows are kept for the next try
                    note(error.message)

        threading.Thread(target=loop, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            with suppress(OmniError):
                self.results.flush()


def _application(config: str) -> Tree:
    applications = read_config(find_config(config), {})["applications"]
    ours: list[Tree] = [each for each in applications if each["import_path"] in IMPORT_PATHS]
    if len(ours) != 1:
        raise ConfigError(f"a batch needs a config with one omni-ray application, not {len(ours)}")
    return ours[0]


def _work(file: InputFile) -> int:
    return file.size or 1  # a web server's listing has no sizes


def _problem(file: InputFile) -> str | None:
    if not _is_utf8(file.name):
        return "its name is not UTF-8, so no row can hold it; rename it"
    return file.problem


def _is_utf8(name: str) -> bool:
    return name.encode(errors="replace").decode() == name
