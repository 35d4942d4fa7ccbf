"""The input audio buffer. Positions count samples at the VAD's rate, from the session's start."""

from collections.abc import Callable

from omni_ray.media.echo import CleanAudio
from omni_ray.media.raw import RATES, RawFormat, pack, sample_bytes, unpack
from omni_ray.media.resample import Resampler
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array

Cleaning = Callable[[Array], CleanAudio]


class InputAudioBuffer:
    """Audio is `put` as the client sent it, and `read` decodes it into the 16-bit buffer."""

    def __init__(self) -> None:
        self.start = 0
        self._pcm = bytearray()
        self._format: RawFormat = "audio/pcm"
        self._rate = RATES[self._format]
        self._unread = bytearray()  # as it came
        self._resampler = Resampler(SAMPLE_RATE)
        self._clean: Cleaning | None = None  # the last read's, for `flush`

    @property
    def end(self) -> int:
        return self.start + len(self._pcm) // 2

    @property
    def seconds(self) -> float:
        return len(self._pcm) / 2 / SAMPLE_RATE

    @property
    def has_unread(self) -> bool:
        return len(self._unread) >= self._width

    def put(self, data: bytes, form: RawFormat, rate: int | None = None) -> None:
        rate = rate or RATES[form]
        if (form, rate) != (self._format, self._rate):
            self._format, self._rate = form, rate
            self._unread.clear()  # half a sample at most
        self._unread += data

    def read(self, seconds: float, clean: Cleaning | None = None) -> Array:
        """Decode, resample and `clean` up to so much: keep it for ASR, return it for the VAD."""
        rate = self._rate
        size = self._width * min(len(self._unread) // self._width, int(seconds * rate))
        audio = unpack(bytes(self._unread[:size]), self._format)
        del self._unread[:size]
        self._clean = clean
        return self._keep(self._resampler.feed(audio, rate))

    def flush(self) -> None:
        self._keep(self._resampler.flush())

    def until(self, position: int) -> bytes:
        return self.between(self.start, position)

    def between(self, start: int, end: int) -> bytes:
        return bytes(self._pcm[2 * max(start - self.start, 0) : 2 * (end - self.start)])

    def drop(self, position: int) -> None:
        if position > self.start:
            del self._pcm[: 2 * (position - self.start)]
            self.start = position

    def clear(self) -> None:
        self.flush()
        self.drop(self.end)
        self._unread.clear()

    def _keep(self, audio: Array) -> Array:
        for_asr, for_vad = self._clean(audio) if self._clean else (audio, audio)
        self._pcm += pack(for_asr)
        return for_vad

    @property
    def _width(self) -> int:
        return sample_bytes(self._format)
