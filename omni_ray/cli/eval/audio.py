"""Decodes a sample's audio. A fault is that sample's audio failure."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from omni_ray.cli.client import Busy, Unavailable
from omni_ray.cli.eval.local_work import local_work
from omni_ray.cli.eval.results import FailureKind, SampleFailed
from omni_ray.errors import OmniError
from omni_ray.media.samples import decoded
from omni_ray.payload import Array

RATE = 16_000  # of the judge and of the speaker encoder
LONGEST_SECONDS = 24 * 3600


def read_audio(file: bytes, name: str, max_seconds: float = LONGEST_SECONDS) -> Array:
    """Mono samples at `RATE`. `name` tells the user whose audio it is."""
    try:
        with local_work():
            return decoded(file, RATE, max_seconds)
    except OmniError as error:
        raise SampleFailed(FailureKind.AUDIO, f"{name}: {error}") from None


@contextmanager
def blaming_damage(path: Path | None) -> Iterator[None]:
    """Around a request with this file. If it fails and the file is damaged, that is the failure."""
    try:
        yield
    except OmniError as error:
        if path and not isinstance(error, Busy | Unavailable):
            read_audio(path.read_bytes(), str(path))
        raise
