"""Builds recordings of calls, rooms and screens from clips of speech, at 16 kHz."""

import io
from dataclasses import dataclass, field

import av
import numpy as np
import soxr
from av.stream import Disposition

RATE = 16_000


def placed(seconds, *clips):
    """Silence with each `(start, audio)` in it."""
    audio = np.zeros(round(seconds * RATE), "f4")
    for start, clip in clips:
        part = audio[round(start * RATE) :][: len(clip)]
        part += clip[: len(part)]
    return audio


def delayed(audio, seconds):
    return placed(len(audio) / RATE, (seconds, audio))


def hiss(seconds, level=1e-3, seed=0):
    return np.random.default_rng(seed).normal(0, level, round(seconds * RATE)).astype("f4")


def in_a_room(audio, seed, direct=1.0, decay_seconds=0.5):
    """Reverberation as loud as the audio, and `direct` times the audio itself."""
    tail = hiss(decay_seconds, 1, seed)
    tail *= np.logspace(0, -3, len(tail))
    tail /= np.linalg.norm(tail)
    tail[0] = direct
    size = 1 << (len(audio) + len(tail)).bit_length()
    heard = np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(tail, size))
    return heard[: len(audio)].astype("f4") / 2


def music(seconds, seed=0):
    """Plucked chords, three a second."""
    rng, time = np.random.default_rng(seed), np.arange(RATE // 3) / RATE
    pitches = 220 * 2 ** (rng.integers(0, 24, (int(seconds * 3) + 2, 3, 1)) / 12)
    chords = np.sin(2 * np.pi * pitches * time).sum(axis=1) * np.exp(-8 * time)
    return placed(seconds, (0, 0.05 * chords.ravel()))


@dataclass
class SoundTrack:
    audio: np.ndarray  # `[samples]` or `[channels, samples]`
    start: float = 0
    disposition: Disposition | None = None
    tags: dict[str, str] = field(default_factory=dict)
    layout: str | None = None


def muxed(tracks, container="matroska", codec="flac", rate=RATE, bit_rate=64_000):
    """A file of these `SoundTrack`s or arrays."""
    tracks = [track if isinstance(track, SoundTrack) else SoundTrack(track) for track in tracks]
    file = io.BytesIO()
    with av.open(file, "w", container) as output:
        streams = []
        for track in tracks:
            layout = track.layout or ("mono" if track.audio.ndim == 1 else "stereo")
            streams.append(stream := output.add_stream(codec, rate, layout=layout))
            stream.bit_rate = bit_rate
            stream.metadata.update(track.tags)
            if track.disposition:
                stream.disposition = track.disposition
        for track, stream in zip(tracks, streams, strict=True):
            packed = soxr.resample(track.audio.T.astype("f4"), RATE, rate).reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(packed, "flt", stream.layout.name)
            frame.sample_rate, frame.pts = rate, round(track.start * rate)
            output.mux(stream.encode(frame) + stream.encode(None))
    return file.getvalue()
