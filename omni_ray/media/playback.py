"""The audio that a far speaker plays, on a timeline: the reference for echo cancellation."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from omni_ray.media.raw import pack, unpack
from omni_ray.media.resample import Resampler
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array

MOST_SAMPLES = 300 * SAMPLE_RATE  # 10 MB; what is queued further ahead is not kept
MOST_RUNS = 256
GAPLESS = 0.005 * SAMPLE_RATE  # audio that starts this near a run's end continues it


@dataclass
class PlaybackRun:
    """Audio that plays without a gap."""

    start: int
    planned_end: float  # `end` is behind this while the resampler holds some back
    pcm: bytearray = field(default_factory=bytearray)
    resampler: Resampler = field(default_factory=lambda: Resampler(SAMPLE_RATE))

    @property
    def end(self) -> int:
        return self.start + len(self.pcm) // 2

    def flush(self) -> None:
        self.pcm += pack(self.resampler.flush())


class PlaybackTimeline:
    """Positions are times on the caller's clock, in samples at 16 kHz."""

    def __init__(self) -> None:
        self._runs: deque[PlaybackRun] = deque(maxlen=MOST_RUNS)

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, audio: Array, rate: int, start: int) -> None:
        """Plan this audio from `start`, in place of whatever was planned from there on."""
        if not self._runs or abs(start - self._runs[-1].planned_end) > GAPLESS:
            self.drop_after(start)
            if self._runs and start - self._runs[0].start > MOST_SAMPLES:
                return
            self._runs.append(PlaybackRun(start, start))
        run = self._runs[-1]
        if run.end - self._runs[0].start <= MOST_SAMPLES:
            run.pcm += pack(run.resampler.feed(audio, rate))
            run.planned_end += len(audio) * SAMPLE_RATE / rate

    def drop_after(self, position: int) -> None:
        while self._runs and self._runs[-1].start >= position:
            self._runs.pop()
        if self._runs:
            run = self._runs[-1]
            run.flush()
            del run.pcm[2 * (position - run.start) :]
            run.planned_end = run.end

    def drop_before(self, position: int) -> None:
        while self._runs and self._runs[0].planned_end <= position:
            self._runs.popleft()
        if self._runs and position > (run := self._runs[0]).start:
            count = min(position, run.end) - run.start
            del run.pcm[: 2 * count]
            run.start += count

    def plays(self, start: int, end: int) -> bool:
        return any(run.start < end and start < run.planned_end for run in self._runs)

    def read(self, start: int, end: int) -> Array:
        """What plays between these positions, with silence in the gaps."""
        audio = np.zeros(end - start, np.float32)
        for run in self._runs:
            if end > run.end:
                run.flush()
            if (first := max(start, run.start)) < (last := min(end, run.end)):
                pcm = run.pcm[2 * (first - run.start) : 2 * (last - run.start)]
                audio[first - start : last - start] = unpack(bytes(pcm))
        return audio
