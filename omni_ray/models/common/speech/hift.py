"""HiFT: a mel spectrogram's pitch drives harmonics, which a network shapes into short spectra."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu, interpolate, leaky_relu, pad

from omni_ray.engines.sampling import rng_at
from omni_ray.models.common.speech.flow import layers
from omni_ray.models.common.speech.shapes import MEL_BINS, MEL_HOP, SAMPLE_RATE, HiftShape
from omni_ray.payload import Array

FFT, HOP = 16, 4
# Frames at the end that a later one would change: the pitch looks ahead 3, the network 4, and
# the last spectra overlap the next.
UNSETTLED = 8


class Conv(nn.Conv1d):
    """Keeps its input's length. It looks so many steps `ahead`, or by default both ways alike."""

    def __init__(
        self, given: int, made: int, size: int, ahead: int | None, dilation: int = 1
    ) -> None:
        super().__init__(given, made, size, dilation=dilation)
        reach = dilation * (size - 1)
        ahead = reach // 2 if ahead is None else ahead
        self.margins = reach - ahead, ahead

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(pad(x, self.margins))


class Snake(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x + (x * self.alpha[:, None]).sin().square() / (self.alpha[:, None] + 1e-9)


class Residual(nn.Module):
    def __init__(self, width: int, size: int, dilations: Sequence[int], ahead: int | None) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(Conv(width, width, size, ahead, d) for d in dilations)
        self.convs2 = nn.ModuleList(Conv(width, width, size, ahead) for _ in dilations)
        self.activations1 = nn.ModuleList(Snake(width) for _ in dilations)
        self.activations2 = nn.ModuleList(Snake(width) for _ in dilations)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.activations1, self.convs1, self.activations2, self.convs2
        for bend, spread, bend_again, gather in zip(*parts, strict=True):
            x = x + gather(bend_again(spread(bend(x))))
        return x


class Pitch(nn.Module):
    def __init__(self, width: int, causal: bool) -> None:
        super().__init__()
        first = Conv(MEL_BINS, width, 4, 3) if causal else Conv(MEL_BINS, width, 3, None)
        rest = {n: Conv(width, width, 3, 0 if causal else None) for n in (2, 4, 6, 8)}
        self.condnet = layers({0: first, **rest})
        self.classifier = nn.Linear(width, 1)

    def forward(self, mel: Tensor) -> Tensor:
        x = mel.to(self.classifier.weight.dtype)
        for conv in self.condnet.values():
            x = elu(conv(x))
        hertz: Tensor = self.classifier(x.T).abs()
        return hertz.double()


class Hift(nn.Module):
    """Signals are `[channels, time]`. The causal kind's audio never changes once it has settled."""

    def __init__(self, shape: HiftShape, causal: bool) -> None:
        super().__init__()
        self.shape, self.causal = shape, causal
        ahead, width = 0 if causal else None, shape.base_channels
        self.f0_predictor = Pitch(shape.f0_predictor.cond_channels, causal)
        self.m_source = nn.ModuleDict({"l_linear": nn.Linear(shape.nb_harmonics + 1, 1)})
        self.conv_pre = Conv(MEL_BINS, width, 5, 4) if causal else Conv(MEL_BINS, width, 7, None)
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        self.source_downs, self.source_resblocks = nn.ModuleList(), nn.ModuleList()
        for level, rate in enumerate(shape.upsample_rates):
            size, width = shape.upsample_kernel_sizes[level], width // 2
            self.ups.append(
                Conv(2 * width, width, size, 0)
                if causal
                else nn.ConvTranspose1d(2 * width, width, size, rate, (size - rate) // 2)
            )
            stride = math.prod(shape.upsample_rates[level + 1 :])
            self.source_downs.append(
                nn.Conv1d(FFT + 2, width, 2 * stride if stride > 1 else 1, stride)
            )
            source = shape.source_resblock_kernel_sizes, shape.source_resblock_dilation_sizes
            self.source_resblocks.append(Residual(width, source[0][level], source[1][level], ahead))
            blocks = zip(shape.resblock_kernel_sizes, shape.resblock_dilation_sizes, strict=True)
            self.resblocks.extend(Residual(width, *block, ahead) for block in blocks)
        self.conv_post = Conv(width, FFT + 2, 7, ahead)

    def noise(self, seed: int, first: int, frames: int) -> Array:
        """For the source of these frames. Each frame's depends only on its number."""
        size = MEL_HOP, self.shape.nb_harmonics + 1
        randoms = (rng_at(seed, "source", first + frame) for frame in range(frames))
        draws = [
            r.random(size, "f4") if self.causal else r.standard_normal(size, "f4") for r in randoms
        ]
        return np.concatenate(draws)

    def source(self, mel: Tensor, noise: Tensor) -> Tensor:
        """The excitation, one value a sample."""
        shape, hertz = self.shape, self.f0_predictor(mel)
        harmonics = torch.arange(1, shape.nb_harmonics + 2, device=mel.device)
        # In float64: the phase is a sum over all that came before.
        cycles = (hertz * harmonics / SAMPLE_RATE % 1).cumsum(0) * MEL_HOP
        between = "nearest" if self.causal else "linear"
        cycles = interpolate(cycles.T[None], scale_factor=MEL_HOP, mode=between)[0].T
        tones = shape.nsf_alpha * (2 * math.pi * cycles).sin().float()
        voiced = (hertz > shape.nsf_voiced_threshold).repeat_interleave(MEL_HOP, dim=0)
        mixed = torch.where(voiced, tones + shape.nsf_sigma * noise, shape.nsf_alpha / 3 * noise)
        excitation: Tensor = self.m_source["l_linear"](mixed).tanh()[:, 0]
        return excitation

    def forward(self, mel: Tensor, source: Tensor) -> Tensor:
        window = torch.hann_window(FFT, device=mel.device)
        spectra = torch.stft(source, FFT, HOP, window=window, return_complex=True)
        spectra, x = torch.cat([spectra.real, spectra.imag]), self.conv_pre(mel)
        count = len(self.shape.resblock_kernel_sizes)
        for level, rate in enumerate(self.shape.upsample_rates):
            x = leaky_relu(x, self.shape.lrelu_slope)
            x = self.ups[level](x.repeat_interleave(rate, dim=1) if self.causal else x)
            down = self.source_downs[level]
            if (stride := spectra.shape[1] // x.shape[1]) == 1:
                x = pad(x, (1, 0), "reflect")  # there is one more spectrum than there are hops
            margins = (stride - 1, 0) if self.causal else (stride // 2,) * 2
            x = x + self.source_resblocks[level](down(pad(spectra, margins)))
            x = sum(self.resblocks[level * count + n](x) for n in range(count)) / count
        size, angle = self.conv_post(leaky_relu(x)).chunk(2)
        spectra = torch.polar(size.exp().clamp(max=100), angle.sin())
        limit = self.shape.audio_limit
        return torch.istft(spectra, FFT, HOP, window=window).clamp(-limit, limit)
