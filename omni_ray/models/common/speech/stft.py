"""A short STFT and its inverse as matmuls, for a batch whose rows differ in length.

torch's own would pad at the batch's end, plan for each length, and wait for the GPU.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad


class Stft(nn.Module):
    """Centred, with a Hann window. Spectra are `[..., real then imaginary parts, time]`."""

    analysis: Tensor
    synthesis: Tensor
    power: Tensor

    def __init__(self, size: int, hop: int) -> None:
        super().__init__()
        self.size, self.hop = size, hop
        window, bins = np.hanning(size + 1)[:-1], np.fft.rfft(np.eye(size), axis=0)
        units = np.eye(len(bins))
        tables = {
            "analysis": np.vstack([bins.real, bins.imag]) * window,
            "synthesis": (np.fft.irfft(np.vstack([units, 1j * units])) * window).T,
            "power": window[:, None] ** 2,
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table).float(), persistent=False)

    def forward(self, signal: Tensor, samples: Tensor) -> Tensor:
        """Each row is reflected at its own end, and its spectra after that are zero."""
        half, last = self.size // 2, samples[..., None] - 1
        index = torch.arange(-half, signal.shape[-1] + half, device=signal.device).abs()
        padded = signal.gather(-1, torch.minimum(index, 2 * last - index).clamp(min=0))
        spectra = self.analysis @ padded.unfold(-1, self.size, self.hop).mT
        return spectra * within(samples // self.hop + 1, spectra)

    def inverse(self, spectra: Tensor, lengths: Tensor) -> Tensor:
        """The signal of each row's first `lengths` spectra."""
        mask = within(lengths, spectra)
        signal = self._overlap_add(self.synthesis @ (spectra * mask))
        return signal / self._overlap_add(self.power * mask).clamp(min=1e-11)

    def _overlap_add(self, windows: Tensor) -> Tensor:
        parts, half = windows.split(self.hop, dim=-2), self.size // 2
        shifted = [pad(part, (n, len(parts) - 1 - n)) for n, part in enumerate(parts)]
        return torch.stack(shifted).sum(0).mT.flatten(-2)[..., half:-half]


def within(lengths: Tensor, x: Tensor) -> Tensor:
    """A mask for `[..., width, time]`: one before each row's length, and zero from there on."""
    return (torch.arange(x.shape[-1], device=x.device) < lengths[..., None, None]).to(x.dtype)
