"""Any common audio or video file, as mono samples. Only its bytes say what it is."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer

from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.recording import Recording
from omni_ray.media.resample import Resampler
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


def decode(file: IO[bytes], into: Recording, max_seconds: float) -> Generator[None, None, None]:
    """Fill a recording. It yields between short steps, so the caller can stop or take turns."""
    too_long = TooLarge(f"the audio is longer than the limit of {max_seconds:g} seconds")
    # Adding up packet lengths is far quicker than decoding, but they can lie.
    with _opened(file) as container:
        claimed = 0.0
        for number, packet in enumerate(_packets(container), 1):
            if packet.duration and packet.time_base:
                claimed += packet.duration * float(packet.time_base)
            if claimed > 1.01 * max_seconds + 1:
                raise too_long
            if number % PACKETS_A_STEP == 0:
                yield
    resampler, seconds = Resampler(into.sample_rate), 0.0
    with _opened(file) as container:
        for block, rate in _blocks(_frames(container)):
            seconds += block.shape[1] / rate
            if seconds > max_seconds + 1e-6:
                raise too_long
            into.append(resampler.feed(_mono(block), rate))
            yield
    into.append(resampler.flush())
    if not seconds:
        raise InvalidRequest("the file holds no audio")


class _Nameless:
    """FFmpeg would take a hint from a name, and resolve other names against it."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # a damaged header points anywhere
            return -1


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[InputContainer]:
    file.seek(0)
    try:
        with av.open(
            _Nameless(file), "r", container_options=OPEN_OPTIONS, metadata_errors="ignore"
        ) as container:
            if not container.streams.audio:
                raise InvalidRequest("the file has no sound track")
            yield container
    except av.FFmpegError:
        raise InvalidRequest("the file is damaged, or is not audio in a known format") from None


def _packets(container: InputContainer) -> Iterator["av.Packet[av.AudioStream]"]:
    tracks = [track for track in container.streams.audio if track.codec_context]
    if not tracks:
        raise InvalidRequest("the file's audio is in an unknown codec")
    track = max(tracks, key=lambda track: av.stream.Disposition.default in track.disposition)
    return container.demux(track)


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Like a player, this skips a few bad packets, such as the last of a cut-off file."""
    packets = damaged = 0
    for packet in _packets(container):
        packets += 1
        try:
            yield from packet.decode()
        except av.FFmpegError:
            damaged += 1
    if damaged > 1 + DAMAGE_TOLERATED * packets:
        raise InvalidRequest(f"the file is damaged: {damaged} of {packets} packets do not decode")


def _blocks(frames: Iterator[av.AudioFrame]) -> Iterator[tuple[Array, int]]:
    """Arrays of `[channels, samples]`. Joined files can change their format midway."""
    for (rate, channels), run in groupby(frames, lambda f: (f.sample_rate, f.layout.nb_channels)):
        if rate not in RATES:
            raise InvalidRequest(f"the sample rate of {rate} Hz is not in {RATES[0]}-{RATES[-1]}")
        parts, size = [], 0
        for frame in run:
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
    scaled: Array = raw / np.float32(2 ** (8 * kind.itemsize - 1)) - (kind.kind == "u")
    return scaled


def _mono(block: Array) -> Array:
    block = np.nan_to_num(block, posinf=0, neginf=0).clip(-1e10, 1e10).astype(np.float32)
    if len(block) == 1:
        return block.ravel()
    # A channel wired backwards would cancel the others.
    centred = block - block.mean(axis=1, keepdims=True)
    energy = (centred**2).sum(axis=1, dtype=np.float64)
    agreement = centred @ centred[energy.argmax()]
    signs = np.where(agreement < -0.5 * np.sqrt(energy * energy.max()), -1, 1)
    mono: Array = (signs * signs[0]).astype(np.float32) @ block / len(block)
    return mono
