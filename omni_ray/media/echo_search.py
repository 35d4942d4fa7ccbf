"""Looks for played audio in a microphone's audio, by whitened cross-correlation."""

from math import exp

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array

# In samples at 16 kHz: 0.256 s of the microphone is compared at lags of up to 1.28 s.
WINDOW, MAX_LAG = 4096, 20480
HOP = 256  # of the whitening, whose frames are twice as long
BAND = slice(6, 116)  # 190 to 3600 Hz, which telephones and small speakers pass
STRIDE = 2  # that band needs only half the rate
LAGS = np.arange(MAX_LAG, 0, -STRIDE)
NEARBY = 64  # a canceller follows so small a change of lag by itself
TAPER = np.sqrt(np.hanning(2 * HOP + 1)[:-1], dtype=np.float32)
NOISE_FLOOR = 1e-5  # of a bin; about that of 16-bit rounding
# The whitened energy of a window in which every bin is above the floor.
FULL_ENERGY = (WINDOW // HOP - 1) * (BAND.stop - BAND.start) * 2
# A clear echo shows in one window, and a faint one in the average of a second's.
# One voice saying other words reaches 0.15 and 0.04.
CLEAR, FAINT = 0.18, 0.06
SILENT, STEADY = 1e-4, 1.8  # an RMS, and the ratio of a window's loudest frame to its quietest


class EchoSearch:
    """Compares window after window. It keeps their average, so the lags must stay comparable."""

    def __init__(self) -> None:
        self._average: Array = np.zeros(MAX_LAG // STRIDE, np.float32)

    def find(self, heard: Array, played: Array, elapsed: int, known: int | None) -> int | None:
        """How many samples `heard` lags behind `played`, or None if it has no echo of that.

        They end together, `elapsed` samples after the last pair. `heard` is a `WINDOW`, and
        `played` is `MAX_LAG` longer. The `known` lag is kept while it fits nearly as well as the
        best, since each reflection in a room has its own.
        """
        scores = _correlations(heard, played)
        self._average *= exp(-elapsed / SAMPLE_RATE)
        self._average += scores * (1 - exp(-min(elapsed, WINDOW) / SAMPLE_RATE))
        evidence = abs(scores)
        if evidence.max() < CLEAR:
            evidence = np.minimum(evidence, abs(self._average))
            if evidence.max() < FAINT:
                return None
        if known is not None and evidence[abs(LAGS - known) <= NEARBY].max() > evidence.max() / 2:
            return known
        return int(LAGS[evidence.argmax()])


def may_be_speech(audio: Array) -> bool:
    """False for silence and steady noise, which spares most windows the search."""
    levels = np.diff(audio, prepend=audio[0]).reshape(-1, HOP).std(axis=1)
    return bool(levels.max() > max(SILENT, STEADY * levels.min()))


def _correlations(heard: Array, played: Array) -> Array:
    """From -1 to 1, at each of `LAGS`. Unwhitened, any two vowels of one pitch would match."""
    far = _whitened(played)
    spectrum = np.fft.rfft(far) * np.fft.rfft(_whitened(heard), len(far)).conj()
    scores: Array = np.fft.irfft(spectrum)[: MAX_LAG // STRIDE] / FULL_ENERGY
    return scores


def _whitened(audio: Array) -> Array:
    """The audio with only its short-time phases left, within `BAND`, at half the rate."""
    frames = sliding_window_view(audio, 2 * HOP)[::HOP] * TAPER
    bins = np.fft.rfft(frames, norm="ortho")[:, BAND]  # the default norm is several times slower
    phases = np.zeros((len(bins), HOP // STRIDE + 1), np.complex64)
    phases[:, BAND] = bins * (1 / (abs(bins) + NOISE_FLOOR))
    first, second = np.hsplit(np.fft.irfft(phases, norm="ortho") * TAPER[::STRIDE], 2)
    overlapped = np.zeros((len(bins) + 1, HOP // STRIDE), np.float32)
    overlapped[:-1] += first
    overlapped[1:] += second
    return overlapped.ravel()
