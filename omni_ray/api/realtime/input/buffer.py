"""The input audio buffer. Positions count samples at the VAD's rate, from the session's start."""

from omni_ray.media.raw import RATES, RawFormat, bytes_a_second, pack, unpack
from omni_ray.media.resample import Resampler
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array


class Buffer:
    def __init__(self) -> None:
        self.start = 0
        self._held = bytearray()
        self._form: RawFormat = "audio/pcm"
        self._unread = bytearray()  # as it came
        self._resampler = Resampler(SAMPLE_RATE)

    @property
    def end(self) -> int:
        return self.start + len(self._held) // 2

    @property
    def seconds(self) -> float:
        return len(self._held) / 2 / SAMPLE_RATE

    @property
    def behind(self) -> bool:
        return len(self._unread) >= self._width

    def put(self, data: bytes, form: RawFormat) -> None:
        if form != self._form:
            self._form = form
            self._unread.clear()  # half a sample at most
        self._unread += data

    def read(self, seconds: float) -> Array:
        """Takes in up to so much of what was put."""
        size = self._width * min(len(self._unread) // self._width, int(seconds * RATES[self._form]))
        audio = unpack(bytes(self._unread[:size]), self._form)
        del self._unread[:size]
        audio = self._resampler.feed(audio, RATES[self._form])
        self._held += pack(audio)
        return audio

    def flush(self) -> None:
        self._held += pack(self._resampler.flush())

    def until(self, position: int) -> bytes:
        return bytes(self._held[: 2 * (position - self.start)])

    def drop(self, position: int) -> None:
        if position > self.start:
            del self._held[: 2 * (position - self.start)]
            self.start = position

    def clear(self) -> None:
        self.flush()
        self.drop(self.end)
        self._unread.clear()

    @property
    def _width(self) -> int:
        return bytes_a_second(self._form) // RATES[self._form]
