"""The ledger in a folder of results: what each was made from, so that a run knows what is done."""

import hashlib
import os
from enum import Enum, auto
from pathlib import Path

from pydantic import BaseModel, ValidationError

from omni_ray.errors import OmniError

LEDGER_NAME = ".omni-ray-ledger.jsonl"
REMEDY = "give another folder, or --overwrite"


class Standing(Enum):
    TO_DO = auto()
    DONE = auto()
    NOT_OURS = auto()  # a file has the result's name, and no run wrote it


class SourceState(BaseModel):
    path: bytes  # absolute; as bytes, since a name need not be UTF-8
    size: int
    modified_ns: int
    sha256: str

    model_config = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}

    @classmethod
    def of(cls, file: Path) -> "SourceState":
        status, path = file.stat(), os.fsencode(file.resolve())
        return cls(
            path=path, size=status.st_size, modified_ns=status.st_mtime_ns, sha256=_hash(file)
        )

    def is_same_as(self, file: Path) -> bool:
        """It reads the file only if that has been moved, copied or changed."""
        status, path = file.stat(), os.fsencode(file.resolve())
        if (path, status.st_size, status.st_mtime_ns) == (self.path, self.size, self.modified_ns):
            return True
        return status.st_size == self.size and _hash(file) == self.sha256


class LedgerEntry(BaseModel):
    output: bytes  # its path within the folder
    output_sha256: str
    source: SourceState
    options_sha256: str

    model_config = SourceState.model_config


class Ledger:
    """One line of JSON for each result that was written. The last for a name counts."""

    def __init__(self, folder: Path, options: str) -> None:
        """Makes the folder, so that one that cannot be written fails before any work."""
        self._folder, self._file = folder, folder / LEDGER_NAME
        self._options = hashlib.sha256(options.encode()).hexdigest()
        self._entries: dict[bytes, LedgerEntry] = {}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with self._file.open("a+b") as file:
                file.seek(0)
                lines = file.readlines()
                if lines and not lines[-1].endswith(b"\n"):
                    file.write(b"\n")
        except OSError as error:
            why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise OmniError(f"cannot write to the folder {folder}: {why}") from None
        for line in lines:
            try:
                entry = LedgerEntry.model_validate_json(line)
            except ValidationError:  # cut off by a crash; its result is kept, as not ours
                continue
            self._entries[entry.output] = entry

    def standing(self, source: Path, name: str) -> Standing:
        """Raises if the result is out of date, and to replace it would lose something."""
        output = self._folder / name
        if not output.exists():
            return Standing.TO_DO
        if not (entry := self._entries.get(os.fsencode(name))):
            return Standing.NOT_OURS
        is_same = entry.source.is_same_as(source)
        if is_same and entry.options_sha256 == self._options:
            return Standing.DONE
        if not is_same and (earlier := Path(os.fsdecode(entry.source.path))) != source.resolve():
            raise OmniError(f"{output} was made from {earlier}; {REMEDY}")
        if _hash(output) != entry.output_sha256:
            raise OmniError(f"{output} is out of date, but has been edited; {REMEDY}")
        return Standing.TO_DO

    def add(self, source: SourceState, name: str) -> None:
        entry = LedgerEntry(
            output=os.fsencode(name),
            output_sha256=_hash(self._folder / name),
            source=source,
            options_sha256=self._options,
        )
        with self._file.open("a") as file:
            file.write(entry.model_dump_json() + "\n")


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
