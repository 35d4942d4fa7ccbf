"""A batch's results: one file, and beside it a journal from which a broken run resumes."""

import io
import posixpath
import secrets
import sys
import threading
import time
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import NamedTuple

from omni_ray.archive.listing import InputFile
from omni_ray.archive.places import Place
from omni_ray.archive.rows import BatchTask, ResultRow, json_line, read_rows, write_rows
from omni_ray.errors import OmniError

SUFFIXES = (".jsonl", ".parquet")
DEFAULT_NAME = "results.jsonl"


class _RowSummary(NamedTuple):
    """What a run needs to know of a row. The row itself waits on disk, as millions may."""

    offset: int
    input: str
    version: tuple[int, str]  # the file's size and `modified`
    failed: bool
    audio: str | None


class BatchResults:
    """The latest row for each path. `flush` may be called from any thread.

    An object store cannot append, so the journal is a folder of small files.
    """

    def __init__(self, output: Place) -> None:
        """Reads what earlier runs left. `output` is the file, or a folder for it."""
        self.file = output if output.name.lower().endswith(SUFFIXES) else output / DEFAULT_NAME
        if self.file is not output and output.is_file():
            raise OmniError(f"the name '{output.path}' must end in .jsonl or .parquet")
        self.folder = self.file.at(posixpath.dirname(self.file.path))
        self.made_by: set[tuple[BatchTask, str, str]] = set()  # good rows' task, model, options
        self._is_parquet = self.file.name.lower().endswith(".parquet")
        self._journal = self.file.at(f"{self.file.path}.journal")
        self._spool = TemporaryFile()  # noqa: SIM115  (it lasts as long as the run)
        self._entries: dict[str, _RowSummary] = {}
        self._unflushed: list[ResultRow] = []
        self._lock = threading.RLock()
        found = sorted(path for path in self._journal.files() if path.endswith(".jsonl"))
        self._parts = [self._journal.at(path) for path in found]
        if self.file.is_file():
            self._read(self.file, self._is_parquet)
        for part in self._parts:
            self._read(part, as_parquet=False)

    @property
    def audio_folder(self) -> str:
        """Where speech goes, from `folder`."""
        return f"{posixpath.splitext(self.file.name)[0]}-audio"

    def has(self, file: InputFile, audio: str | None) -> bool:
        """Whether the file, as it is now, has a good row, which names that audio."""
        entry = self._entries.get(file.name)
        if not entry or entry.failed:
            return False
        return (entry.version, entry.audio) == ((file.size, file.modified), audio)

    def other_input(self, file: InputFile, source: str) -> str | None:
        """Where a different file of this name came from, if its good row would be replaced."""
        entry = self._entries.get(file.name)
        if not entry or entry.failed or entry.input == source:
            return None
        has_moved = file.modified and entry.version == (file.size, file.modified)
        return None if has_moved else entry.input

    def clear(self) -> None:
        """Delete every earlier row."""
        for place in (*self._parts, self.file):
            place.remove()
        self._parts, self._entries, self.made_by = [], {}, set()

    def check_writable(self) -> None:
        """Fail now, and not after the first hour's work."""
        (probe := self.file.at(f"{self.file.path}.probe")).write(io.BytesIO())
        probe.remove()

    def add(self, row: ResultRow) -> None:
        with self._lock:
            self._index(row)
            self._unflushed.append(row)

    def flush(self) -> None:
        with self._lock:
            if self._unflushed:
                part = self._journal / f"{time.time_ns():020d}-{secrets.token_hex(4)}.jsonl"
                part.write(io.BytesIO(b"".join(map(json_line, self._unflushed))))
                self._parts.append(part)
                self._unflushed = []

    def finish(self) -> None:
        """Write the file, in the order of the paths, and only then remove the journal."""
        with self._lock, TemporaryFile() as whole:
            if not self._parts and not self._unflushed:
                return
            write_rows(self._rows(), whole, self._is_parquet)
            self.file.write(whole)
            for place in (*self._parts, self._journal):
                place.remove()
            self._parts, self._unflushed = [], []

    def _read(self, place: Place, as_parquet: bool) -> None:
        with TemporaryFile() as copy:
            place.copy_to(copy)
            try:
                for row in read_rows(copy, as_parquet):
                    self._index(row)
            except ValueError as error:
                problem = f"{place.path} is not as `omni-ray batch` writes it ({error})"
                raise OmniError(f"{problem}; move it, or give another output") from None

    def _index(self, row: ResultRow) -> None:
        offset = self._spool.seek(0, io.SEEK_END)
        self._spool.write(json_line(row))
        self._entries[row.path] = _RowSummary(
            offset,
            sys.intern(row.input),
            (row.size, row.modified),
            row.error is not None,
            row.audio,
        )
        if row.error is None:
            self.made_by.add((row.task, row.model, row.options))

    def _rows(self) -> Iterator[ResultRow]:
        for path in sorted(self._entries):
            self._spool.seek(self._entries[path].offset)
            yield ResultRow.model_validate_json(self._spool.readline())
