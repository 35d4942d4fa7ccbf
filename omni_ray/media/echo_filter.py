"""A linear echo canceller: a partitioned-block frequency-domain Kalman filter.

WebRTC's AEC3 has one too, but gives only what its suppressor leaves of the result. While both sides
talk, that is so little that Whisper hears "Stop" as "Yeah".
"""

import numpy as np

from omni_ray.media.blocks import BLOCK
from omni_ray.payload import Array

PARTITIONS = 20  # of a block each, so the filter is 0.2 s long
LEAD = 2  # blocks by which the reference must be ahead of its echo
ROOM_DECAY = 0.8  # of an echo's power in each block after that, as a prior
PERSISTENCE = 0.995  # of the echo path, from one block to the next
SMOOTHING = 0.5  # of the error's power
TINY = 1e-7


class LinearEchoFilter:
    """Learns the echo path, and subtracts the echo. It learns slowly while the caller talks."""

    def __init__(self, power_gain: float) -> None:
        """`power_gain` is a rough guess at the echo's power, over the reference's."""
        shape = PARTITIONS, BLOCK + 1
        prior = power_gain * ROOM_DECAY ** (np.arange(PARTITIONS) - LEAD).clip(0)
        self._weights = np.zeros(shape, np.complex64)
        self._variance = np.broadcast_to(prior[:, None], shape).astype(np.float32)  # of the weights
        self._spectra = np.zeros(shape, np.complex64)  # of the reference, newest first
        self._error_power = np.zeros(BLOCK + 1, np.float32)
        self._last_block: Array = np.zeros(BLOCK, np.float32)

    def process(self, heard: Array, reference: Array) -> Array:
        """Both are whole blocks."""
        blocks = zip(heard.reshape(-1, BLOCK), reference.reshape(-1, BLOCK), strict=True)
        return np.concatenate([self._step(*pair) for pair in blocks])

    def _step(self, heard: Array, reference: Array) -> Array:
        self._spectra[1:] = self._spectra[:-1]
        self._spectra[0] = np.fft.rfft(np.concatenate([self._last_block, reference]))
        self._last_block = reference
        error: Array = heard - np.fft.irfft((self._weights * self._spectra).sum(axis=0))[BLOCK:]
        self._adapt(np.fft.rfft(np.concatenate([np.zeros_like(error), error])))
        return error

    def _adapt(self, error: Array) -> None:
        power, variance = _power(self._spectra), self._variance
        self._error_power += (1 - SMOOTHING) * (_power(error) - self._error_power)
        # The factors of 2 are overlap-save's: half of each transform is new.
        gain = variance / ((variance * power).sum(axis=0) + 2 * self._error_power + TINY)
        taps = np.fft.irfft(gain * self._spectra.conj() * error, norm="ortho")
        taps[:, BLOCK:] = 0  # or the convolution would wrap around
        self._weights += np.fft.rfft(taps, norm="ortho")
        variance *= PERSISTENCE * (1 - gain * power / 2)
        variance += (1 - PERSISTENCE) * _power(self._weights)


def _power(spectrum: Array) -> Array:
    power: Array = spectrum.real**2 + spectrum.imag**2
    return power
