"""Finds and reads a set's list files. Every fault names its file and line."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from langcodes import Language
from pydantic import BaseModel, ValidationError

from omni_ray.errors import OmniError

Row = TypeVar("Row", bound=BaseModel)
Sample = TypeVar("Sample")


@dataclass(frozen=True)
class Line:
    """A line of a list file, or a JSON value that starts on it."""

    path: Path
    number: int
    text: str

    def error(self, problem: str) -> OmniError:
        return OmniError(f"{self.path}, line {self.number}: {problem}")

    def file(self, name: str, folder: Path | None = None) -> Path:
        """A file that the line names, which must exist. By default it is beside the list."""
        path = (folder or self.path.parent) / name
        try:
            if path.is_file():
                return path
        except OSError as error:  # such as a sentence, too long for a name, in the wrong column
            raise self.error(f"cannot read {str(path)!r}: {error.strerror}") from None
        raise self.error(f"there is no file {str(path)!r}")

    def language(self, tag: str) -> str:
        try:
            return language_code(tag)
        except OmniError as error:
            raise self.error(error.message) from None

    def parse(self, row_type: type[Row], shape: str) -> Row:
        """Its JSON as a row. `shape` describes a right one to the user."""
        try:
            return row_type.model_validate_json(self.text)
        except ValidationError as error:
            first = error.errors()[0]
            fault = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
            raise self.error(f"it must be JSON, with {shape} ({fault})") from None


def find_lists(path: Path, patterns: Sequence[str], wanted: str) -> list[Path]:
    """The file itself, or what the first pattern with any match finds in the folder."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise OmniError(f"there is no folder {path}")
    for pattern in patterns:
        # An archive from a Mac has a hidden ._NAME beside each file.
        if found := sorted(it for it in path.glob(pattern) if not it.name.startswith(".")):
            return found
    raise OmniError(f"{path} has no {wanted}")


def read_lists(paths: Iterable[Path], read: Callable[[Path], Iterable[Sample]]) -> list[Sample]:
    """Every list's samples. An empty list is refused, or its subset would vanish unnoticed."""
    samples: list[Sample] = []
    for path in paths:
        if not (listed := list(read(path))):
            raise OmniError(f"{path} lists no samples")
        samples += listed
    return samples


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = Line(path, error.object.count(b"\n", 0, error.start) + 1, "")
        raise line.error("it is not UTF-8 text; save it as UTF-8, or unpack an archive") from None


def read_lines(path: Path) -> Iterator[Line]:
    """The lines that are not blank."""
    # Not splitlines(), which also cuts at characters that a sentence may hold.
    for number, text in enumerate(read_text(path).split("\n"), 1):
        if text.strip():
            yield Line(path, number, text)


def folder_name(path: Path, level: int = 0) -> str:
    """The name of a file's folder, or of one above that, even if the path is relative."""
    folder = path.parent.resolve()
    for _ in range(level):
        folder = folder.parent
    return folder.name


def language_code(tag: str) -> str:
    """The code that transcription APIs take: `zh` for `zh-CN` or `cmn_hans_cn`. It may be empty."""
    code = re.split("[-_]", tag.strip().lower())[0]
    if not re.fullmatch("([a-z]{2,3})?", code):
        raise OmniError(f"{tag!r} is not a language code, such as en or zh-CN")
    if len(code) == 3:
        return Language.get(code).prefer_macrolanguage().language or ""
    return code
