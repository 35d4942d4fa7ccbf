"""Removes one channel's sound from another that it has leaked into, as crosstalk or line echo.

A sound stays in the channel where it is loudest. Unlike the canceller of a live call, this has the
whole recording, so it needs no time to converge, and a leak may run both ways.
"""

from collections.abc import Generator, Sequence
from itertools import combinations
from math import ceil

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
CANCELLED = 30  # how much of a leak subtraction is trusted to remove
FAINT = 3e-3  # -25 dB: of a channel's own speech, and of the others' sound at the time
DECAY = 0.6  # of a leak's reverberation, from frame to frame
TINY = 1e-12


def remove_crosstalk(
    channels: Sequence[Recording], speech_levels: Sequence[float], into: Sequence[Recording]
) -> Generator[None, None, None]:
    """Copy each channel without the others' sound, given the RMS of each one's speech.

    Yields between short steps.
    """
    length = max(channel.samples for channel in channels)
    step = HOP * ceil(length / ceil(length / BLOCK) / HOP)  # no last block too short to learn from
    for start in range(0, length, step):
        blocks = []
        for channel in channels:
            blocks.append(_ChannelBlock(channel.excerpt(start - MOST_LAG, step + 2 * MOST_LAG)))
            yield
        for first, second in combinations(blocks, 2):
            lags = _shared_lags(first, second)
            third = _loudest([block for block in blocks if block not in (first, second)])
            yield
            # In turn, so that a sound cannot be taken from both.
            for source, target, sign, lead in (first, second, 1, TIE), (second, first, -1, 1):
                for lag in lags:
                    target.subtract(np.roll(source.audio, sign * lag), lead, third)
                    yield
        for block, level, recording in zip(blocks, speech_levels, into, strict=True):
            audio = block.gated(level**2, _loudest([b for b in blocks if b is not block]))
            recording.append(audio[MOST_LAG:][: min(step, length - start)])
            yield


class _ChannelBlock:
    """Some seconds of one channel. Its powers have a value for each frame."""

    def __init__(self, audio: Array) -> None:
        self.audio, self._spectra = audio, _spectra(audio)
        self.recorded_power = _power(self._spectra)
        # Unwhitened, any two vowels of one pitch would match.
        phases = np.zeros_like(self._spectra)
        phases[:, BAND] = _phases(self._spectra[:, BAND])
        size = 1 << (len(audio) - 1).bit_length()
        self.whitened_spectrum = np.fft.rfft(_samples(phases), size, norm="ortho")
        self._leaked = np.zeros_like(self.recorded_power)
        self._most_left = np.zeros_like(self.recorded_power)  # of the leaks, once subtracted

    def subtract(self, source: Array, lead: float, third: Array) -> None:
        """Remove any leak of an aligned source.

        It is learnt where the source has `lead` times the power of this and of any `third` channel.
        """
        heard, played = self._spectra, _spectra(source)
        heard_power, played_power = _power(heard), _power(played)
        leading = played_power > lead * np.maximum(heard_power, third)
        leading &= played_power > ABOVE_FLOOR * _floor(played_power)
        if leading.sum() < FEWEST_FRAMES or not _coherent(heard[leading], played[leading]):
            return
        leak = _path(heard[leading], played[leading]) * played
        # A leak that has stopped or changed must not be added where it is not.
        self._spectra = np.where((_power(heard - leak) < heard_power)[:, None], heard - leak, heard)
        self.audio = _samples(self._spectra)
        gain, ringing = (
            _power(leak[leading]).sum() / played_power[leading].sum(),
            _ring(played_power),
        )
        # The upper limit is for double talk, which would pass for a leak that is left.
        left = np.median((_power(self._spectra) / ringing)[leading]).clip(gain / CANCELLED, gain)
        self._leaked = np.maximum(self._leaked, gain * ringing)
        self._most_left = np.maximum(self._most_left, min(ABOVE_LEAK * left, lead**-2) * ringing)

    def gated(self, speech_power: float, others: Array) -> Array:
        """The audio, silenced where it holds only what is left of the other channels.

        Quiet speech is amplified for the model, which would otherwise transcribe even a trace.
        """
        power = _power(self._spectra)
        floor = _floor(power)
        # A codec's joint stereo leaks too, faintly and along no steady path.
        faint = np.minimum(FAINT * speech_power, FAINT * _ring(others))
        above = power > ABOVE_FLOOR * floor + np.maximum(self._most_left, faint)
        own = _count(_count(above, SHORTEST_SOUND // 2) == SHORTEST_SOUND, HANGOVER) > 0
        exposed = _count(np.maximum(self._leaked, faint) > floor / ABOVE_FLOOR, HANGOVER) > 0
        return _samples(self._spectra * (own | ~exposed)[:, None])


def _shared_lags(first: _ChannelBlock, second: _ChannelBlock) -> list[int]:
    """The delays at which two blocks have sound in common, by whitened cross-correlation."""
    scores = np.fft.irfft(second.whitened_spectrum * first.whitened_spectrum.conj(), norm="ortho")
    scores, lags = abs(np.roll(scores, MOST_LAG)[: 2 * MOST_LAG]), list[int]()
    chance = 1.48 * np.median(scores) + TINY
    while len(lags) < PATHS and scores[peak := int(scores.argmax())] > SIGNIFICANT * chance:
        lags.append(peak - MOST_LAG)
        scores[max(peak - NEARBY, 0) : peak + NEARBY] = 0
    return lags


def _loudest(blocks: Sequence[_ChannelBlock]) -> Array:
    power: Array = np.max([block.recorded_power for block in blocks], axis=0, initial=0)
    return power


def _coherent(heard: Array, played: Array) -> bool:
    """Whether the frames' phases agree by more than chance."""
    phases = _phases(heard[:, BAND] * played[:, BAND].conj())
    chance = np.sqrt((abs(phases) ** 2).sum() / 2)
    return bool(abs(np.fft.fft(phases.sum(axis=0), 2 * HOP)).max() > SIGNIFICANT * chance)


def _path(heard: Array, played: Array) -> Array:
    """The leak's gain at each frequency, by least squares that discounts frames of double talk."""
    cross, power, frame_power = heard * played.conj(), abs(played) ** 2, _power(played)
    weights = 1 / frame_power  # each frame counts the same at first, however loud
    for _ in range(3):
        total = weights @ power
        path: Array = weights @ cross / (total + 1e-6 * total.mean())
        misfit = _power(heard - path * played) / frame_power
        weights = 1 / (frame_power * (misfit + np.median(misfit)))
    return path


def _ring(power: Array) -> Array:
    """The power with a room's decay after each frame, and a frame of slack before it."""
    recent = sliding_window_view(np.pad(power, (REVERBERATION, 1)), REVERBERATION + 2)
    ringing: Array = (recent * DECAY ** np.arange(REVERBERATION, -2, -1).clip(0)).max(axis=1)
    return ringing


def _count(flags: Array, reach: int) -> Array:
    """How many frames are set, within `reach` of each."""
    return np.convolve(flags, np.ones(2 * reach + 1), "same")


def _floor(power: Array) -> float:
    """The power of the steady noise. Digital silence is not counted."""
    sounding = power[power > 2 * TINY]
    return float(np.percentile(sounding, 5)) if len(sounding) else TINY


def _power(spectra: Array) -> Array:
    power: Array = (abs(spectra[:, BAND]) ** 2).mean(axis=1) + TINY
    return power


def _phases(spectra: Array) -> Array:
    phases: Array = spectra * (1 / (abs(spectra) + TINY))
    return phases


def _spectra(audio: Array) -> Array:
    return np.fft.rfft(sliding_window_view(audio, 2 * HOP)[::HOP] * TAPER, norm="ortho")


def _samples(spectra: Array) -> Array:
    first, second = np.hsplit(np.fft.irfft(spectra, norm="ortho") * TAPER, 2)
    overlapped: Array = np.pad(first, [(0, 1), (0, 0)]) + np.pad(second, [(1, 0), (0, 0)])
    return overlapped.ravel()
