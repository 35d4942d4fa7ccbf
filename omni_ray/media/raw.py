"""Headerless audio: 16-bit PCM, and G.711 µ-law and A-law."""

from functools import cache
from typing import Any, Literal, NamedTuple

import av
import numpy as np

from omni_ray.payload import Array

RawFormat = Literal["audio/pcm", "audio/pcmu", "audio/pcma"]
RATES: dict[RawFormat, int] = {"audio/pcm": 24_000, "audio/pcmu": 8000, "audio/pcma": 8000}
LAWS = {"audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}


class RawAudio(NamedTuple):
    """Mono samples at any rate, which need not be their format's usual one."""

    data: bytes
    form: RawFormat
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.data) / sample_bytes(self.form) / self.rate

    def silenced(self) -> "RawAudio":
        """As many bytes of silence."""
        return self._replace(data=pack(np.zeros(1), self.form)[:1] * len(self.data))


def sample_bytes(form: RawFormat) -> int:
    return 1 if form in LAWS else 2


def bytes_a_second(form: RawFormat) -> int:
    return RATES[form] * sample_bytes(form)


def pack(audio: Array, form: RawFormat = "audio/pcm") -> bytes:
    pcm = np.round(audio * 32768).clip(-32768, 32767).astype("<i2")
    return bytes((_tables(form)[0][pcm.view("<u2")] if form in LAWS else pcm).tobytes())


def unpack(data: bytes, form: RawFormat = "audio/pcm") -> Array:
    """Bytes as float32 samples. Half a sample at the end is left out."""
    if form in LAWS:
        pcm = _tables(form)[1][np.frombuffer(data, np.uint8)]
    else:
        pcm = np.frombuffer(data, "<i2", len(data) // 2)
    audio: Array = pcm.astype(np.float32) / 32768
    return audio


@cache
def _tables(form: RawFormat) -> tuple[Array, Array]:
    """G.711 lookup tables from FFmpeg: the code for each sample, and the sample for each code."""

    def codec(mode: Literal["r", "w"]) -> Any:
        context: Any = av.CodecContext.create(LAWS[form], mode)
        context.sample_rate, context.layout, context.format = RATES[form], "mono", "s16"
        return context

    every = np.arange(2**16, dtype="<u2").view("<i2")
    frame = av.AudioFrame.from_ndarray(every[None], "s16", "mono")
    frame.sample_rate = RATES[form]
    codes = b"".join(map(bytes, codec("w").encode(frame)))
    (samples,) = codec("r").decode(av.Packet(bytes(range(256))))
    return np.frombuffer(codes, np.uint8), samples.to_ndarray()[0]
