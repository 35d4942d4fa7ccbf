"""Keeps what an interrupted answer has yet to say, in case the interruption was none."""

from collections import deque

import numpy as np

from omni_ray.api.realtime.conversation.items import OutputAudioPart
from omni_ray.messages import AudioChunk, WordTime

KEPT_SECONDS = 120
REWIND_SECONDS = 0.3  # about a word, for a voice that does not time them


class SentAudio:
    """The latest audio of one response."""

    def __init__(self) -> None:
        self._chunks: deque[AudioChunk] = deque()
        self._start = self._end = 0  # in samples of the response's audio

    def add(self, chunk: AudioChunk) -> None:
        self._chunks.append(chunk)
        self._end += len(chunk.audio)
        while self._end - self._start > KEPT_SECONDS * chunk.sample_rate:
            self._start += len(self._chunks.popleft().audio)

    def since(self, seconds: float, words: list[WordTime]) -> list[AudioChunk] | None:
        """The audio from that time on, or None if some of it is no longer kept."""
        if not self._chunks:
            return None if self._end else []
        rate = self._chunks[0].sample_rate
        if (skipped := round(seconds * rate) - self._start) < 0:
            return None
        audio = np.concatenate([chunk.audio for chunk in self._chunks])[skipped:]
        return [AudioChunk(offset=0, audio=audio, sample_rate=rate, words=words)]


def resume_point(part: OutputAudioPart) -> float:
    """The time at which the first word that was not heard begins."""
    cut = min(part.cut_at, part.seconds)
    if not part.marks:
        return max(cut - REWIND_SECONDS, 0)
    unheard = (mark.start for mark in part.marks if (mark.start + mark.end) / 2 > cut)
    return min(next(unheard, cut), part.seconds)
