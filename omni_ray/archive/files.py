"""Writes output files, each whole or not at all."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from omni_ray.errors import OmniError

PIECE = 2**20


def save(path: Path, file: IO[bytes]) -> None:
    write_atomically(path, pieces(file))


def pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while data := file.read(PIECE):
        yield data


def write_atomically(path: Path, parts: Iterable[bytes]) -> None:
    """Write a file whole or not at all, so that a failure leaves an earlier one as it was."""
    target = Path(os.path.realpath(path))  # a link stays one
    partial = target.parent / f".omni-ray-{secrets.token_hex(8)}.partial"
    try:
        if path.exists() and not path.is_file():  # such as /dev/null, which must not be replaced
            with path.open("wb") as file:
                file.writelines(parts)
            return
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OmniError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
