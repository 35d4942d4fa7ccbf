"""Picks a video's frames at even steps: by their numbers, or by their timestamps.

Each picker yields a list for every frame that it decodes, so that its caller can share a thread.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from av import VideoFrame

from omni_ray.media.container import GAPS

ROUNDING = 0.002  # seconds; Matroska's timestamps are whole milliseconds
REORDERING = 1.0  # seconds; AVI's B-frames may have each other's timestamps


class FrameSpan(NamedTuple):
    """When a frame is shown, in seconds on the file's clock."""

    timestamp: float
    duration: float


class FrameClock:
    """Turns frames' timestamps into seconds from the file's start, as a sound track is decoded.

    So a slightly late start is jitter, and time runs on where a joined file resets its clock.
    """

    def __init__(self, file_start: float, usual_step: float) -> None:
        self._timestamp, self._usual_step = file_start, usual_step
        self._seconds: float | None = None

    def time_of(self, timestamp: float | None) -> float:
        """The time of the next frame."""
        step = self._usual_step if timestamp is None else timestamp - self._timestamp
        self._timestamp += step
        if self._seconds is None:
            self._seconds = step if timestamp is not None and GAPS[0] < step < GAPS[1] else 0.0
        else:
            self._seconds += step if -REORDERING < step < GAPS[1] else self._usual_step
        return self._seconds


def end_of(spans: Sequence[FrameSpan], clock: FrameClock) -> float:
    """When the last of these frames ends, or 0 if there are none."""
    ends = (clock.time_of(span.timestamp) + span.duration for span in sorted(spans))
    return max(ends, default=0.0)


def by_number(frames: Iterable[VideoFrame], count: int, total: int) -> Iterator[list[VideoFrame]]:
    """`count` of the `total` frames, with equally many between them."""
    wanted = {n * total // count for n in range(count)}
    for number, frame in enumerate(frames):
        yield [frame] if number in wanted else []


def by_time(
    frames: Iterable[VideoFrame], count: int, seconds: float, clock: FrameClock
) -> Iterator[list[VideoFrame]]:
    """The frame on show at each of `count` even steps. The first also stands for a late start."""
    shown, picked = None, 0
    for frame in frames:
        replaced_at, due = clock.time_of(frame.time) - ROUNDING, list[VideoFrame]()
        while shown and picked < count and picked * seconds / count < replaced_at:
            due.append(shown)
            picked += 1
        yield due
        shown = frame
    if shown:
        yield [shown] * (count - picked)
