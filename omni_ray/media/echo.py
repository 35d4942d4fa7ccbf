"""Finds and removes the echo of played audio in a microphone's stream."""

import numpy as np
from pywebrtc_audio import EchoCanceller

from omni_ray.media.resample import resampled
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array

WINDOW, MAX_LAG, BLOCK = 4096, 16384, 160


class PlayedAudio:
    def __init__(self) -> None:
        self.chunks: list[tuple[int, Array]] = []

    def add(self, audio: Array, rate: int, start: int) -> None:
        if len(self.chunks) < 2000:
            self.chunks.append((start, resampled(audio, rate, SAMPLE_RATE)))

    def drop_after(self, end: int) -> None:
        self.chunks = [(at, audio[: end - at]) for at, audio in self.chunks if at < end]

    def drop_before(self, start: int) -> None:
        self.chunks = [(at, audio) for at, audio in self.chunks if at + len(audio) > start]

    def read(self, start: int, end: int) -> Array:
        result = np.zeros(end - start, np.float32)
        for at, audio in self.chunks:
            if (first := max(at, start)) < (last := min(at + len(audio), end)):
                result[first - start : last - start] = audio[first - at : last - at]
        return result


class EchoRemover:
    def __init__(self) -> None:
        self.played, self.found = PlayedAudio(), False
        self._recent: Array = np.zeros(WINDOW, np.float32)
        self._end: int | None = None
        self._lag = 0
        self._canceller = EchoCanceller(SAMPLE_RATE)

    def process(self, audio: Array, now: int) -> Array:
        end = self._end = now if self._end is None else min(now, self._end + len(audio))
        self._recent = np.concatenate([self._recent, audio])[-WINDOW:]
        self.played.drop_before(end - len(audio) - WINDOW - MAX_LAG)
        if not self.played.chunks:
            return audio
        if not self.found:
            far = self.played.read(end - WINDOW - MAX_LAG, end)
            cross = np.fft.rfft(far) * np.fft.rfft(self._recent, len(far)).conj()
            scores = abs(np.fft.irfft(cross / (abs(cross) + 1e-6))[:MAX_LAG])
            self.found, self._lag = bool(scores.max() > 0.2), MAX_LAG - int(scores.argmax()) - 320
        size = len(audio) // BLOCK * BLOCK
        if not self.found or not size:
            return audio
        far = self.played.read(end - len(audio) - self._lag, end - self._lag)
        return np.concatenate([self._canceller.process(audio[:size], far[:size]), audio[size:]])
