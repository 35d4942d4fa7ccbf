"""The HiFT vocoder: f0 drives a harmonic source, which a network filters for an inverse STFT."""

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
# Frames at the end that a later one would change: f0 looks ahead 3, the network 4, and
# the last spectra overlap the next.
UNSETTLED = 8


class PaddedConv(nn.Conv1d):
    """A length-preserving convolution that sees so many steps `ahead`. None centres it."""

    def __init__(self, n_in: int, n_out: int, size: int, ahead: int | None, dilation: int = 1):
        super().__init__(n_in, n_out, size, dilation=dilation)
        reach = dilation * (size - 1)
        ahead = reach // 2 if ahead is None else ahead
        self.margins = reach - ahead, ahead

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(pad(x, self.margins))


class Snake(nn.Module):
    """The periodic activation x + sin(alpha x)^2 / alpha."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return x + (x * self.alpha[:, None]).sin().square() / (self.alpha[:, None] + 1e-9)


class ResBlock(nn.Module):
    """HiFi-GAN's dilated residual block, with Snake activations."""

    def __init__(self, width: int, size: int, dilations: Sequence[int], ahead: int | None) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(PaddedConv(width, width, size, ahead, d) for d in dilations)
        self.convs2 = nn.ModuleList(PaddedConv(width, width, size, ahead) for _ in dilations)
        self.activations1 = nn.ModuleList(Snake(width) for _ in dilations)
        self.activations2 = nn.ModuleList(Snake(width) for _ in dilations)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.activations1, self.convs1, self.activations2, self.convs2
        for snake1, conv1, snake2, conv2 in zip(*parts, strict=True):
            x = x + conv2(snake2(conv1(snake1(x))))
        return x


class F0Predictor(nn.Module):
    def __init__(self, width: int, causal: bool) -> None:
        super().__init__()
        first = PaddedConv(MEL_BINS, width, *((4, 3) if causal else (3, None)))
        rest = {n: PaddedConv(width, width, 3, 0 if causal else None) for n in (2, 4, 6, 8)}
        self.condnet = layers({0: first, **rest})
        self.classifier = nn.Linear(width, 1)

    def forward(self, mel: Tensor) -> Tensor:
        """Each mel frame's f0, in Hz."""
        x = mel.to(self.classifier.weight.dtype)
        for conv in self.condnet.values():
            x = elu(conv(x))
        f0: Tensor = self.classifier(x.T).abs()
        return f0.double()


class Hift(nn.Module):
    """Turns `[bins, frames]` of mel into audio. If causal, more frames change only the tail."""

    def __init__(self, shape: HiftShape, causal: bool) -> None:
        super().__init__()
        self.shape, self.causal = shape, causal
        ahead, width = 0 if causal else None, shape.base_channels
        self.f0_predictor = F0Predictor(shape.f0_predictor.cond_channels, causal)
        self.m_source = nn.ModuleDict({"l_linear": nn.Linear(shape.nb_harmonics + 1, 1)})
        self.conv_pre = PaddedConv(MEL_BINS, width, *((5, 4) if causal else (7, None)))
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        self.source_downs, self.source_resblocks = nn.ModuleList(), nn.ModuleList()
        for level, rate in enumerate(shape.upsample_rates):
            size, n_in, width = shape.upsample_kernel_sizes[level], width, width // 2
            if causal:
                self.ups.append(PaddedConv(n_in, width, size, 0))
            else:
                self.ups.append(nn.ConvTranspose1d(n_in, width, size, rate, (size - rate) // 2))
            stride = math.prod(shape.upsample_rates[level + 1 :])
            kernel = 2 * stride if stride > 1 else 1
            self.source_downs.append(nn.Conv1d(FFT + 2, width, kernel, stride))
            source = shape.source_resblock_kernel_sizes, shape.source_resblock_dilation_sizes
            self.source_resblocks.append(ResBlock(width, source[0][level], source[1][level], ahead))
            blocks = zip(shape.resblock_kernel_sizes, shape.resblock_dilation_sizes, strict=True)
            self.resblocks.extend(ResBlock(width, *block, ahead) for block in blocks)
        self.conv_post = PaddedConv(width, FFT + 2, 7, ahead)

    def noise(self, seed: int, first: int, frames: int) -> Array:
        """The source's noise for these frames. Each depends only on the seed and its index."""
        size = MEL_HOP, self.shape.nb_harmonics + 1
        rngs = (rng_at(seed, "source", first + frame) for frame in range(frames))
        if self.causal:
            return np.concatenate([rng.random(size, "f4") for rng in rngs])
        return np.concatenate([rng.standard_normal(size, "f4") for rng in rngs])

    def source(self, mel: Tensor, noise: Tensor) -> Tensor:
        """The excitation signal: harmonics of f0 where voiced, plus noise. One value a sample."""
        shape, f0 = self.shape, self.f0_predictor(mel)
        harmonics = torch.arange(1, shape.nb_harmonics + 2, device=mel.device)
        # In float64: the phase is a sum over all that came before.
        cycles = (f0 * harmonics / SAMPLE_RATE % 1).cumsum(0) * MEL_HOP
        mode = "nearest" if self.causal else "linear"
        cycles = interpolate(cycles.T[None], scale_factor=MEL_HOP, mode=mode)[0].T
        sines = shape.nsf_alpha * (2 * math.pi * cycles).sin().float()
        voiced = (f0 > shape.nsf_voiced_threshold).repeat_interleave(MEL_HOP, dim=0)
        mixed = torch.where(voiced, sines + shape.nsf_sigma * noise, shape.nsf_alpha / 3 * noise)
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
        log_magnitude, phase = self.conv_post(leaky_relu(x)).chunk(2)
        spectra = torch.polar(log_magnitude.exp().clamp(max=100), phase.sin())
        limit = self.shape.audio_limit
        return torch.istft(spectra, FFT, HOP, window=window).clamp(-limit, limit)
