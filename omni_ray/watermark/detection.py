"""Judges whether an audio file is watermarked, with any method's detector."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from enum import StrEnum
from typing import IO, NamedTuple, Protocol

import numpy as np

from omni_ray.media.decode import decode
from omni_ray.media.recording import Recording

THRESHOLD = 0.5  # of a score, as both methods' makers have it
SHORTEST_SECONDS = 0.5  # of sound; a score from less is not to be trusted
SHORT_SECONDS = 2  # of sound; with less, a score must pass its detector's `short_threshold`
SILENCE_PEAK = 10 ** (-70 / 20)  # well above 16-bit dither
FRAMES_A_SECOND = 100


class WatermarkScore(NamedTuple):
    value: float  # from 0 to 1
    message: int | None = None  # from a method that carries one


class WatermarkDetector(Protocol):
    sample_rate: int
    short_threshold: float

    def score(self, recording: Recording) -> WatermarkScore:
        """Score a recording at `sample_rate`, in memory that does not grow with its length."""


class WatermarkVerdict(StrEnum):
    WATERMARKED = "watermarked"
    NOT_WATERMARKED = "not watermarked"
    SILENT = "silent"
    TOO_SHORT = "too short to tell"


@dataclass(frozen=True)
class Detection:
    verdict: WatermarkVerdict
    score: WatermarkScore | None = None  # unless there is too little sound to score


def detect_in(file: IO[bytes], detector: WatermarkDetector) -> Detection:
    """Raises InvalidRequest if the file is not audio."""
    with decoded(file, detector.sample_rate) as recording:
        if not (seconds := _seconds_of_sound(recording)):
            return Detection(WatermarkVerdict.SILENT)
        if seconds < SHORTEST_SECONDS:
            return Detection(WatermarkVerdict.TOO_SHORT)
        score = detector.score(recording)
    if score.value <= THRESHOLD:
        return Detection(WatermarkVerdict.NOT_WATERMARKED, score)
    if seconds < SHORT_SECONDS and score.value <= detector.short_threshold:
        return Detection(WatermarkVerdict.TOO_SHORT, score)
    return Detection(WatermarkVerdict.WATERMARKED, score)


@contextmanager
def decoded(file: IO[bytes], rate: int) -> Iterator[Recording]:
    """A file's audio, which is kept on disk if it is long."""
    with closing(Recording(rate)) as recording:
        for _ in decode(file, recording, math.inf):
            pass
        yield recording


def _seconds_of_sound(recording: Recording) -> float:
    rate, frames = recording.sample_rate, 0
    for start in range(0, recording.samples, rate):
        second = recording.excerpt(start, rate).reshape(FRAMES_A_SECOND, -1)
        frames += int((np.abs(second).max(axis=1) > SILENCE_PEAK).sum())
    return frames / FRAMES_A_SECOND
