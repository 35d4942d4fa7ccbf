"""Writes the command's output files."""

import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from omni_ray.errors import OmniError


def write_atomically(path: Path, parts: Iterable[bytes]) -> None:
    """Write a file whole or not at all, so that a failure leaves an earlier one as it was."""
    partial = path.parent / f".omni-ray-{secrets.token_hex(8)}.partial"
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OmniError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            partial.unlink()
