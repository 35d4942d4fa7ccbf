"""The spectrogram that Perth reads, at any sample rate.

Perth was trained at 32 kHz, on windows of 64 ms that are 10 ms apart. Windows of that duration
have the same bins at every rate, so the audio need not be resampled.
"""

import torch

SAMPLE_RATE = 32_000
WINDOW_SECONDS, HOP_SECONDS = 0.064, 0.01
BINS = 128  # those below 2 kHz, which carry the mark
FLOOR_DB, RANGE_DB = -180, 195  # levels of 0 and 1 are this low, and this far apart


class Spectrogram:
    """The short-time Fourier transform and its inverse."""

    def __init__(self, rate: int) -> None:
        self.window_size, self.hop = round(WINDOW_SECONDS * rate), round(HOP_SECONDS * rate)
        self._window = torch.hann_window(self.window_size)

    def transform(self, audio: torch.Tensor) -> torch.Tensor:
        """Complex `[bins, frames]`. Frame `n` is centred on sample `n * hop`."""
        size = self.window_size
        return torch.stft(audio, size, self.hop, window=self._window, return_complex=True)

    def inverse(self, spectrum: torch.Tensor, samples: int) -> torch.Tensor:
        size = self.window_size
        return torch.istft(spectrum, size, self.hop, window=self._window, length=samples)

    def levels(self, spectrum: torch.Tensor) -> torch.Tensor:
        """Log magnitudes on the networks' scale, as the same sound would have at 32 kHz."""
        magnitudes = spectrum.abs() * (WINDOW_SECONDS * SAMPLE_RATE / self.window_size)
        return (20 * magnitudes.log10() - FLOOR_DB).clamp(min=0) / RANGE_DB


def gains(level_changes: torch.Tensor) -> torch.Tensor:
    """The factors by which to multiply magnitudes, to change their levels by so much."""
    return torch.pow(10, level_changes * (RANGE_DB / 20))
