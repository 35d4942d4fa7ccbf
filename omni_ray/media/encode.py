"""Streaming encoders: write an audio file while its samples are still arriving."""

import io
import struct
from dataclasses import dataclass, field
from typing import IO, Any, Literal

import av
import numpy as np

from omni_ray.errors import InvalidRequest
from omni_ray.media.resample import Resampler
from omni_ray.payload import Array

FormatName = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]
SAMPLE_RATE = 24_000
MPEG_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
NO_ID3_TAG = {"id3v2_version": "0"}
SHORT_PAGES = {"page_duration": "60000"}  # microseconds; an Ogg page is held until it is full
UNKNOWN_SIZE = 0xFFFFFFFF


@dataclass(frozen=True)
class FileFormat:
    """An output format, and FFmpeg's settings for it. One without a codec is written by us."""

    content_type: str
    container: str = ""
    codec: str = ""
    bit_rate: int = 0
    rates: tuple[int, ...] = ()
    options: dict[str, str] = field(default_factory=dict)


FORMATS: dict[FormatName, FileFormat] = {
    # A constant bit rate gives players the length, which a stream's header cannot.
    "mp3": FileFormat("audio/mpeg", "mp3", "libmp3lame", 64_000, MPEG_RATES, NO_ID3_TAG),
    "opus": FileFormat("audio/ogg", "ogg", "libopus", 48_000, OPUS_RATES, SHORT_PAGES),
    "aac": FileFormat("audio/aac", "adts", "aac", 48_000, MPEG_RATES),
    "flac": FileFormat("audio/flac", "flac", "flac"),
    "wav": FileFormat("audio/wav"),
    "pcm": FileFormat("audio/pcm"),
}


def check_rate(name: FormatName, rate: int) -> None:
    if (rates := FORMATS[name].rates) and rate not in rates:
        listed = ", ".join(map(str, rates))
        raise InvalidRequest(f"{name} takes these rates: {listed}", "sample_rate")


class Pipe(io.BytesIO):
    """An unseekable file that buffers what is written, until `drain` takes it."""

    def seekable(self) -> bool:
        return False

    def drain(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class AudioWriter:
    """Encodes mono 16-bit audio. If the file can seek, `finish` puts the length in its header."""

    def __init__(self, file: IO[bytes], name: FormatName, rate: int = SAMPLE_RATE) -> None:
        self.samples = 0
        self._file, self._name, self._rate = file, name, rate
        self._resampler = Resampler(rate)
        self._container: Any = None
        if (kind := FORMATS[name]).codec:
            options = {**kind.options, "flush_packets": "1", "fflags": "+bitexact"}
            self._container = av.open(file, "w", kind.container, container_options=options)
            self._stream = self._container.add_stream(kind.codec, rate, layout="mono")
            self._stream.bit_rate = kind.bit_rate
        elif name == "wav":
            file.write(_wav_header(rate, UNKNOWN_SIZE))

    def write(self, audio: Array, rate: int) -> None:
        self._put(self._resampler.feed(audio, rate))

    def finish(self) -> None:
        self._put(self._resampler.flush())
        if not self.samples:  # players refuse a file with nothing in it
            self._put(np.zeros(self._rate // 10, np.float32))
        if self._container:
            self._container.mux(self._stream.encode(None))
            self._container.close()
        elif self._name == "wav" and self._file.seekable():
            self._file.seek(0)
            self._file.write(_wav_header(self._rate, 2 * self.samples))

    def _put(self, audio: Array) -> None:
        pcm = np.round(audio.clip(-1, 1) * 32767).astype("<i2")
        if not self._container:
            self._file.write(pcm.tobytes())
        elif len(pcm):
            frame = av.AudioFrame.from_ndarray(pcm[None], "s16", "mono")
            frame.sample_rate, frame.pts = self._rate, self.samples
            self._container.mux(self._stream.encode(frame))
        self.samples += len(pcm)


def _wav_header(rate: int, size: int) -> bytes:
    """By hand, since a stream sends its header before its length is known."""
    whole, size = min(size + 36, UNKNOWN_SIZE), min(size, UNKNOWN_SIZE)
    form = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return b"RIFF%bWAVEfmt %bdata%b" % (struct.pack("<I", whole), form, struct.pack("<I", size))
