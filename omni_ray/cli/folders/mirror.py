"""Turns each input file into an output file at the same place in another folder."""

import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from omni_ray.archive.files import save
from omni_ray.archive.listing import FileListing, InputFile, output_names
from omni_ray.archive.progress import Progress, note
from omni_ray.cli.client import Busy, NoAccess, Refused, Unavailable
from omni_ray.cli.workers import run_jobs
from omni_ray.errors import OmniError

FILE_FIELDS = ("file", "input")  # a refusal of any other field would be the same for every file
MOST_OUTAGES = 3  # files in a row on which the server stayed unavailable


@dataclass(frozen=True)
class Mirror:
    """One run over a listing."""

    folder: Path
    suffix: str
    convert: Callable[[Path], IO[bytes]]  # asks the server, and gives a temporary file
    estimate: Callable[[InputFile], float]  # a file's work, in any unit
    concurrency: int
    overwrite: bool

    def run(self, listing: FileListing) -> None:
        """Convert what is not done yet. Exits with status 1 if any file failed."""
        if not listing.files:
            raise OmniError(listing.empty_note)
        if self.folder.exists() and not self.folder.is_dir():
            raise OmniError(f"{self.folder} is a file; give a folder for the results")
        if listing.ignored:
            note(listing.ignored_note)
        names = output_names((file.name for file in listing.files), self.suffix)
        outputs = {file: self.folder / names[file.name] for file in listing.files}
        pending = [file for file in listing.files if not self._is_done(file, outputs[file])]
        work = {file: 0 if file.problem else self.estimate(file) for file in pending}
        progress = Progress(len(pending), sum(work.values()))
        try:
            with progress:
                self._convert_all(outputs, work, progress)
        finally:
            note(progress.summary(skipped=len(outputs) - len(pending)))
        if progress.failed:
            sys.exit(1)

    def _is_done(self, file: InputFile, output: Path) -> bool:
        """As for `make`: an output is stale if its input has changed since."""
        if self.overwrite or file.problem:
            return False
        try:
            return (
                output.is_file() and output.stat().st_mtime >= Path(file.location).stat().st_mtime
            )
        except OSError:
            return False

    def _convert_all(
        self, outputs: dict[InputFile, Path], work: dict[InputFile, float], progress: Progress
    ) -> None:
        outages = 0
        with closing(run_jobs(work, self._convert, self.concurrency)) as outcomes:
            for outcome in outcomes:
                file, error = outcome.job, outcome.error
                if outcome.result:
                    error = _write(outputs[file], outcome.result)
                outages = outages + 1 if isinstance(error, Unavailable) else 0
                if not error:
                    progress.succeed(work[file])
                elif _ends_the_run(error) or outages == MOST_OUTAGES:
                    raise error
                else:
                    progress.fail(file.location, reason(error), work[file])

    def _convert(self, file: InputFile) -> IO[bytes]:
        if file.problem:
            raise OmniError(file.problem)
        return self.convert(Path(file.location))


def reason(error: OmniError | OSError) -> str:
    """An error, to follow its file's name."""
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return error.reason


def _write(output: Path, result: IO[bytes]) -> OmniError | None:
    """On the main thread, where Ctrl-C removes the partial file."""
    try:
        with result:
            output.parent.mkdir(parents=True, exist_ok=True)
            save(output, result)
    except OSError as error:
        return OmniError(f"cannot write {output}: {error.strerror}")
    except OmniError as error:
        return error
    return None


def _ends_the_run(error: OmniError | OSError) -> bool:
    if isinstance(error, Refused):
        return error.status != 400 or (error.param or "file") not in FILE_FIELDS
    return isinstance(error, NoAccess | Busy)
