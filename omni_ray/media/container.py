"""Opens an audio or video file with FFmpeg, and reads a sound track in blocks."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer

from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.payload import Array

# No playlists, concat lists or image sequences: those name other files to open.
CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,loas,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,tta,voc,w64,wav,wv"
)
OPEN_OPTIONS = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none"}
RATES = range(2_000, 768_001)
BLOCK = 2**18  # values decoded in one step
PACKETS_A_STEP = 2_000
DAMAGE_TOLERATED = 0.1
GAPS = 0.25, 3600  # seconds; less is jitter, and more is a clock that was reset


class _NamelessFile:
    """Hides a file's name: FFmpeg would take a hint from it, and resolve other names by it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # a damaged header points anywhere
            return -1


@contextmanager
def opened(file: IO[bytes]) -> Iterator[InputContainer]:
    """Open a file with FFmpeg, which may read nothing else. Its errors become InvalidRequest."""
    file.seek(0)
    data = _NamelessFile(file)
    try:
        with av.open(data, "r", container_options=OPEN_OPTIONS, metadata_errors="ignore") as media:
            yield media
    except av.FFmpegError:
        raise InvalidRequest("the file is damaged, or is in no known format") from None


def stated_seconds(file: IO[bytes]) -> float | None:
    """The length that the header gives, if it gives one."""
    with opened(file) as container:
        return container.duration / av.time_base if container.duration else None


def check_length(
    file: IO[bytes], tracks: Sequence[int], max_seconds: float
) -> Generator[None, None, None]:
    """Refuse a long track by adding up its packets' lengths, which is far quicker than decoding."""
    with opened(file) as container:
        declared_seconds = defaultdict[int, float](float)
        for number, packet in enumerate(container.demux(audio=tuple(tracks)), 1):
            if packet.duration and packet.time_base:
                declared_seconds[packet.stream_index] += packet.duration * float(packet.time_base)
            if declared_seconds[packet.stream_index] > 1.01 * max_seconds + 1:
                raise _too_long(max_seconds)
            if number % PACKETS_A_STEP == 0:
                yield


def read_blocks(
    file: IO[bytes], track: int, max_seconds: float
) -> Generator[tuple[Array, int], None, None]:
    """A sound track as arrays of `[channels, samples]` with their rates, on the file's clock."""
    seconds = 0.0
    with opened(file) as container:
        start = (container.start_time or 0) / av.time_base
        for block, rate in _blocks(_frames(container, track), start):
            seconds += block.shape[1] / rate
            if seconds > max_seconds + 1e-6:  # packets' lengths can lie
                raise _too_long(max_seconds)
            yield block, rate
    if not seconds:
        raise InvalidRequest("the file holds no audio")


def _too_long(max_seconds: float) -> TooLarge:
    return TooLarge(f"the audio is longer than the limit of {max_seconds:g} seconds")


def _frames(container: InputContainer, track: int) -> Iterator[av.AudioFrame]:
    """Like a player, this skips a few bad packets, such as the last of a cut-off file."""
    packets = damaged = 0
    for packet in container.demux(audio=track):
        packets += 1
        try:
            yield from packet.decode()
        except av.FFmpegError:
            damaged += 1
    if damaged > 1 + DAMAGE_TOLERATED * packets:
        raise InvalidRequest(f"the file is damaged: {damaged} of {packets} packets do not decode")


def _blocks(frames: Iterator[av.AudioFrame], clock: float) -> Iterator[tuple[Array, int]]:
    """Arrays of `[channels, samples]`. Joined files can change their format midway.

    A late start or a gap in the file's clock becomes silence, so that subtitles stay in step.
    """
    for (rate, channels), run in groupby(frames, lambda f: (f.sample_rate, f.layout.nb_channels)):
        if rate not in RATES:
            raise InvalidRequest(f"the sample rate of {rate} Hz is not in {RATES[0]}-{RATES[-1]}")
        parts, size = list[Array](), 0
        for frame in run:
            now = clock if frame.time is None else frame.time
            if GAPS[0] < now - clock < GAPS[1]:
                if parts:
                    yield np.concatenate(parts, axis=1), rate
                parts, size = [], 0
                gap = round((now - clock) * rate)
                for done in range(0, gap, BLOCK):
                    yield np.zeros((1, min(BLOCK, gap - done)), np.float32), rate
            clock = now + frame.samples / rate
            parts.append(_samples(frame, channels))
            size += parts[-1].size
            if size >= BLOCK:
                yield np.concatenate(parts, axis=1), rate
                parts, size = [], 0
        if parts:
            yield np.concatenate(parts, axis=1), rate


def _samples(frame: av.AudioFrame, channels: int) -> Array:
    name = frame.format.name.removesuffix("p")
    kind = np.dtype({"u8": "u1", "flt": "f4", "dbl": "f8"}.get(name, f"i{frame.format.bytes}"))
    if frame.format.is_planar and channels >= 8:
        # PyAV reads past the end of its plane table when that table is full.
        (frame,) = av.AudioResampler(format=name).resample(frame)
    planes: Any = frame.planes
    raw: Array
    if frame.format.is_planar:
        raw = np.stack([np.frombuffer(plane, kind, frame.samples) for plane in planes])
    else:
        raw = np.frombuffer(planes[0], kind, frame.samples * channels).reshape(-1, channels).T
    if kind.kind == "f":
        return raw.copy()
    scaled: Array = raw / np.float32(2 ** (8 * kind.itemsize - 1))
    return scaled - 1 if kind.kind == "u" else scaled
