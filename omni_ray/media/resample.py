"""Resamples a mono stream. The output ignores how the input is cut, and input rates may change."""

import numpy as np
import soxr

from omni_ray.payload import Array


class Resampler:
    def __init__(self, rate: int) -> None:
        self._rate = self._source = rate
        self._stream: soxr.ResampleStream | None = None

    def feed(self, audio: Array, rate: int) -> Array:
        audio = np.require(audio, np.float32, ["C", "W"])
        if rate != self._source:
            earlier = self.flush()
            self._source = rate
            if rate != self._rate:
                self._stream = soxr.ResampleStream(rate, self._rate, 1, "float32")
            return np.concatenate([earlier, self.feed(audio, rate)])
        return self._stream.resample_chunk(audio) if self._stream else audio

    def flush(self) -> Array:
        nothing = np.zeros(0, np.float32)
        stream, self._stream, self._source = self._stream, None, self._rate
        return stream.resample_chunk(nothing, last=True) if stream else nothing


def resampled(audio: Array, source: int, target: int) -> Array:
    resampler = Resampler(target)
    return np.concatenate([resampler.feed(audio, source), resampler.flush()]).clip(-1, 1)
