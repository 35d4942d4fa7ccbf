"""Removes one channel's sound from another that it has leaked into, as crosstalk or line echo.

A sound stays in the channel where it is loudest. Unlike the canceller of a live call, this has the
whole recording, so it needs no time to converge, and a leak may run both ways.
"""

from collections.abc import Generator, Sequence
from itertools import combinations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omni_ray.media.recording import Recording
from omni_ray.payload import Array

# In samples, with times as at 16 kHz.
HOP = 512  # a frame is twice as long
BLOCK = 448 * HOP  # 14 s, in which a leak is taken to be constant
MOST_LAG = 32 * HOP  # 1 s
NEARBY = 64  # lags this close are one path
PATHS = 3
# In frames.
FEWEST_FRAMES, SHORTEST_SOUND, HANGOVER, REVERBERATION = 6, 3, 6, 16
TAPER = np.sqrt(np.hanning(2 * HOP + 1)[:-1], dtype=np.float32)
BAND = slice(12, 232)  # 190 to 3600 Hz, which telephones pass
SIGNIFICANT = 8  # standard deviations of a correlation that is due to chance
# Ratios of power.
TIE = 0.7  # a sound that is about as loud in two channels stays in the first
ABOVE_FLOOR, ABOVE_LEAK = 4, 8
DECAY = 0.6  # of a leak's reverberation, from frame to frame
TINY = 1e-12


def remove_crosstalk(
    channels: Sequence[Recording], into: Sequence[Recording]
) -> Generator[None, None, None]:
    """Copy each channel without the others' sound. Yields between short steps."""
    length = max(channel.samples for channel in channels)
    for start in range(0, length, BLOCK):
        size = min(BLOCK, length - start)
        blocks = [excerpt(channel, start, size) for channel in channels]
        for first, second in combinations(range(len(blocks)), 2):
            lags = shared_lags(blocks[first], blocks[second])
            # In turn, so that a sound cannot be taken from both.
            for lag in lags:
                blocks[second] = _without(blocks[second], np.roll(blocks[first], lag), TIE)
                yield
            for lag in lags:
                blocks[first] = _without(blocks[first], np.roll(blocks[second], -lag), 1)
                yield
            yield
        for block, recording in zip(blocks, into, strict=True):
            recording.append(block[MOST_LAG : MOST_LAG + size])


def excerpt(recording: Recording, start: int, size: int) -> Array:
    """Whole frames, with `MOST_LAG` more on each side. It is silent past the recording's ends."""
    padded = np.zeros(size + -size % HOP + 2 * MOST_LAG, np.float32)
    missing = max(MOST_LAG - start, 0)
    audio = recording.read(start - MOST_LAG + missing, len(padded) - missing)
    padded[missing : missing + len(audio)] = audio
    return padded


def shared_lags(first: Array, second: Array) -> list[int]:
    """The delays at which two excerpts have sound in common, by whitened cross-correlation."""
    size = 1 << (len(first) - 1).bit_length()
    one, other = (np.fft.rfft(_whitened(audio), size, norm="ortho") for audio in (first, second))
    scores = np.roll(np.fft.irfft(other * one.conj(), norm="ortho"), MOST_LAG)[: 2 * MOST_LAG]
    scores, lags = abs(scores), list[int]()
    chance = 1.48 * np.median(scores) + TINY
    while len(lags) < PATHS and scores[peak := int(scores.argmax())] > SIGNIFICANT * chance:
        lags.append(peak - MOST_LAG)
        scores[max(peak - NEARBY, 0) : peak + NEARBY] = 0
    return lags


def _without(audio: Array, source: Array, lead: float) -> Array:
    """The audio without any leak of the aligned source, whose power is at least `lead` times it."""
    heard, played = _spectra(audio), _spectra(source)
    heard_power, played_power = _power(heard), _power(played)
    leading = played_power > np.maximum(lead * heard_power, ABOVE_FLOOR * _floor(played_power))
    if leading.sum() < FEWEST_FRAMES or not _coherent(heard[leading], played[leading]):
        return audio
    leak = _path(heard[leading], played[leading]) * played
    # A leak that has stopped or changed must not be added where it is not.
    rest = np.where((_power(heard - leak) < heard_power)[:, None], heard - leak, heard)
    gain = _power(leak[leading]).sum() / played_power[leading].sum()
    return _samples(rest * _gate(_power(rest), played_power, leading, gain)[:, None])


def _coherent(heard: Array, played: Array) -> bool:
    """Whether the frames' phases agree by more than chance."""
    phases = _phases(heard[:, BAND] * played[:, BAND].conj())
    chance = np.sqrt((abs(phases) ** 2).sum() / 2)
    return bool(abs(np.fft.fft(phases.sum(axis=0), 2 * HOP)).max() > SIGNIFICANT * chance)


def _path(heard: Array, played: Array) -> Array:
    """The leak's gain at each frequency, by least squares that discounts frames of double talk."""
    cross, power, path = heard * played.conj(), abs(played) ** 2, np.zeros(HOP + 1, np.complex64)
    for _ in range(3):
        error = _power(heard - path * played)
        weights = 1 / (error + np.percentile(error, 25))
        total = weights @ power
        path = weights @ cross / (total + 1e-6 * total.mean())
    return path


def _gate(rest: Array, played: Array, leading: Array, gain: float) -> Array:
    """False for the frames that hold only what is left of a leak, from each frame's power.

    Quiet speech is amplified for the model, which would otherwise transcribe even a faint trace.
    """
    recent = sliding_window_view(np.pad(played, (REVERBERATION, 1)), REVERBERATION + 2)
    ages = np.arange(REVERBERATION, -2, -1).clip(0)
    ringing = (recent * DECAY**ages).max(axis=1)
    left = min(np.percentile((rest / ringing)[leading], 30), 2 * gain)
    floor = _floor(rest)
    above = rest > ABOVE_FLOOR * floor + ABOVE_LEAK * left * ringing
    own = _count(_count(above, SHORTEST_SOUND // 2) == SHORTEST_SOUND, HANGOVER) > 0
    kept: Array = own | (_count(gain * ringing > floor / ABOVE_FLOOR, HANGOVER) == 0)
    return kept


def _count(flags: Array, reach: int) -> Array:
    """How many frames are set, within `reach` of each."""
    return np.convolve(flags, np.ones(2 * reach + 1), "same")


def _floor(power: Array) -> float:
    """The power of the steady noise. An excerpt's padding and gated frames have none."""
    sounding = power[power > 2 * TINY]
    return float(np.percentile(sounding, 5)) if len(sounding) else TINY


def _power(spectra: Array) -> Array:
    power: Array = (abs(spectra[:, BAND]) ** 2).mean(axis=1) + TINY
    return power


def _phases(spectra: Array) -> Array:
    phases: Array = spectra * (1 / (abs(spectra) + TINY))
    return phases


def _whitened(audio: Array) -> Array:
    """Only the phases within `BAND`. Unwhitened, any two vowels of one pitch would match."""
    spectra = _spectra(audio)
    phases = np.zeros_like(spectra)
    phases[:, BAND] = _phases(spectra[:, BAND])
    return _samples(phases)


def _spectra(audio: Array) -> Array:
    return np.fft.rfft(sliding_window_view(audio, 2 * HOP)[::HOP] * TAPER, norm="ortho")


def _samples(spectra: Array) -> Array:
    first, second = np.hsplit(np.fft.irfft(spectra, norm="ortho") * TAPER, 2)
    return (np.pad(first, [(0, 1), (0, 0)]) + np.pad(second, [(1, 0), (0, 0)])).ravel()
