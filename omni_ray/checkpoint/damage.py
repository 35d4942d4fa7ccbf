"""Finds damage in a model's file from its format alone, for files that have no known hash."""

import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

from safetensors import safe_open

LFS_POINTER = b"version https://git-lfs"
MAY_BE_EMPTY = ("merges.txt",)


def damage_in(path: Path) -> str | None:
    """What is wrong with a file, if its format shows it. Wrong numbers in a tensor do not show."""
    try:
        with path.open("rb") as file:
            start = file.read(len(LFS_POINTER))
        if start == LFS_POINTER:
            return "it is only a Git LFS pointer, which `git lfs pull` would fill"
        if not start and path.name not in MAY_BE_EMPTY:
            return "it is empty"
        if read := READERS.get(path.suffix) or READERS.get("".join(path.suffixes)):
            read(path)
    except Exception as error:  # each library has its own way to say "bad file"
        return f"{type(error).__name__}: {' '.join(str(error).split())}"
    return None


def _read_text(path: Path) -> str:
    text = path.read_text("utf-8")
    if "\0" in text:
        raise ValueError("it has zero bytes, so it is not text in UTF-8")
    return text


def _read_template(path: Path) -> None:
    import jinja2

    text = re.sub(r"\{%-?\s*(end)?generation\s*-?%\}", "", _read_text(path))  # transformers' tag
    jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).parse(text)


def _read_onnx(path: Path) -> None:
    import onnx

    if not onnx.load(path, load_external_data=False).graph.node:
        raise ValueError("it holds no graph")


def _read_pickle(path: Path) -> None:
    """torch saves a zip archive, or in its old format a bare pickle, which has no checksum."""
    with path.open("rb") as file:
        if file.read(1) == b"\x80":
            return
    with zipfile.ZipFile(path) as archive:
        # torch can be told to leave checksums out.
        if all(part.CRC for part in archive.infolist()) and (name := archive.testzip()):
            raise ValueError(f"the checksum of {name} is wrong")


READERS: dict[str, Callable[[Path], object]] = {
    ".json": lambda path: json.loads(_read_text(path)),
    ".txt": _read_text,
    ".yaml": _read_text,
    ".jinja": _read_template,
    ".safetensors": lambda path: safe_open(path, "np"),
    ".onnx": _read_onnx,
    ".pt": _read_pickle,
    ".pth": _read_pickle,
    ".pth.tar": _read_pickle,
}
