"""Decodes and checks the reference clips of voices to clone."""

import io
from contextlib import closing

import numpy as np
import soundfile

from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.decode import decode
from omni_ray.media.recording import Recording
from omni_ray.payload import Array

MOST_BYTES = 10 * 2**20
SHORTEST, LONGEST = 1, 30  # seconds
PADDING = 0.2  # seconds that a codec may add
SILENT = 1e-4


def decoded(clip: bytes, rate: int, max_seconds: float) -> Array:
    with closing(Recording(rate)) as recording:
        for _ in decode(io.BytesIO(clip), recording, max_seconds):
            pass
        return recording.read(0, recording.samples)


def check_clip(clip: bytes) -> None:
    if len(clip) > MOST_BYTES:
        raise TooLarge(f"the clip is larger than the limit of {MOST_BYTES} bytes")
    rule = f"a voice's clip must be {SHORTEST} to {LONGEST} seconds long"
    try:
        audio = decoded(clip, rate := 16_000, LONGEST + PADDING)
    except TooLarge:
        raise InvalidRequest(f"{rule}, and this one is longer") from None
    if len(audio) < SHORTEST * rate:
        raise InvalidRequest(f"{rule}, and this one has {len(audio) / rate:.2f}")
    if np.ptp(audio) < SILENT:
        raise InvalidRequest("the clip is silent")


def silence() -> bytes:
    """A silent WAV file, to warm a model up with."""
    file = io.BytesIO()
    soundfile.write(file, np.zeros(16_000 * SHORTEST, np.int16), 16_000, format="WAV")
    return file.getvalue()
