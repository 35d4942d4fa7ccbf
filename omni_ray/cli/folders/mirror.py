"""Turns each input file into an output file at the same place in another folder."""

import json
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from omni_ray.archive.files import save
from omni_ray.archive.listing import FileListing, InputFile, output_names
from omni_ray.archive.progress import Progress, note
from omni_ray.cli.client import Busy, NoAccess, Refused, Unavailable
from omni_ray.cli.folders.ledger import Ledger, SourceState, Standing
from omni_ray.cli.workers import run_jobs
from omni_ray.errors import OmniError

FILE_FIELDS = ("file", "input")  # a refusal of any other field would be the same for every file
MOST_OUTAGES = 3  # files in a row on which the server stayed unavailable


class PendingFile(NamedTuple):
    source: InputFile
    output: str  # its path within the folder
    work: float
    problem: str | None  # why it will fail


@dataclass(frozen=True)
class Mirror:
    """One run over a listing."""

    folder: Path
    suffix: str
    convert: Callable[[Path], IO[bytes]]  # asks the server, and gives a temporary file
    options: Mapping[str, object]  # all that decides a result, besides its input
    estimate: Callable[[InputFile], float]  # a file's work, in any unit
    concurrency: int
    overwrite: bool

    def run(self, listing: FileListing) -> None:
        """Convert what is not done yet. Exits with status 1 if any file failed."""
        if not listing.files:
            raise OmniError(listing.empty_note)
        # Without the unset ones, so that a new flag does not make earlier results out of date.
        options = {name: value for name, value in self.options.items() if value not in ("", None)}
        ledger = Ledger(self.folder, json.dumps(options, sort_keys=True))
        if listing.ignored:
            note(listing.ignored_note)
        names = output_names((file.name for file in listing.files), self.suffix)
        found = (self._pending(file, names[file.name], ledger) for file in listing.files)
        pending = list(filter(None, found))
        progress = Progress(len(pending), sum(file.work for file in pending))
        try:
            with progress:
                self._convert_all(pending, ledger, progress)
        finally:
            note(progress.summary(skipped=len(listing.files) - len(pending)))
        if progress.failed:
            sys.exit(1)

    def _pending(self, file: InputFile, output: str, ledger: Ledger) -> PendingFile | None:
        problem, standing = file.problem, Standing.TO_DO
        try:
            if not problem and not self.overwrite:
                standing = ledger.standing(Path(file.location), output)
        except (OmniError, OSError) as error:
            problem = reason(error)
        if standing is Standing.NOT_OURS:
            note(f"kept {self.folder / output}, which was there already; --overwrite replaces it")
        if standing is not Standing.TO_DO:
            return None
        return PendingFile(file, output, 0 if problem else self.estimate(file), problem)

    def _convert_all(self, pending: list[PendingFile], ledger: Ledger, progress: Progress) -> None:
        outages = 0
        with closing(run_jobs(pending, self._convert, self.concurrency)) as outcomes:
            for outcome in outcomes:
                file, error = outcome.job, outcome.error
                if outcome.result:
                    error = self._write(file.output, *outcome.result, ledger)
                outages = outages + 1 if isinstance(error, Unavailable) else 0
                if not error:
                    progress.succeed(file.work)
                elif _ends_the_run(error) or outages == MOST_OUTAGES:
                    raise error
                else:
                    progress.fail(file.source.location, reason(error), file.work)

    def _convert(self, file: PendingFile) -> tuple[SourceState, IO[bytes]]:
        if file.problem:
            raise OmniError(file.problem)
        path = Path(file.source.location)
        return SourceState.of(path), self.convert(path)  # first, in case it is still growing

    def _write(
        self, name: str, source: SourceState, result: IO[bytes], ledger: Ledger
    ) -> OmniError | None:
        """On the main thread, where Ctrl-C removes the partial file."""
        output = self.folder / name
        try:
            with result:
                output.parent.mkdir(parents=True, exist_ok=True)
                save(output, result)
            ledger.add(source, name)
        except OSError as error:
            return OmniError(f"cannot write {output}: {error.strerror}")
        except OmniError as error:
            return error
        return None


def reason(error: OmniError | OSError) -> str:
    """An error, to follow its file's name."""
    return (error.strerror or str(error)) if isinstance(error, OSError) else error.reason


def _ends_the_run(error: OmniError | OSError) -> bool:
    if isinstance(error, Refused):
        return error.status != 400 or (error.param or "file") not in FILE_FIELDS
    return isinstance(error, NoAccess | Busy)
