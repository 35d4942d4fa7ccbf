"""The HiFT vocoder: f0 drives a harmonic source, which a network filters for an inverse STFT."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu, interpolate, leaky_relu, pad

from omni_ray.engines.sampling import rng_at
from omni_ray.models.common.speech.flow import convolve, layers
from omni_ray.models.common.speech.shapes import MEL_BINS, MEL_HOP, SAMPLE_RATE, HiftShape
from omni_ray.models.common.speech.stft import Stft, within
from omni_ray.payload import Array
from omni_ray.runtime.device import as_array, upload

FFT, HOP = 16, 4
NOISE_SAMPLES = 2**17  # in a fixed table, of which each frame takes a random stretch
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
        alpha = self.alpha[:, None]
        return x.addcdiv((x * alpha).sin().square(), alpha + 1e-9)


class ResBlock(nn.Module):
    """HiFi-GAN's dilated residual block, with Snake activations."""

    def __init__(self, width: int, size: int, dilations: Sequence[int], ahead: int | None) -> None:
        super().__init__()
        self.convs1 = nn.ModuleList(PaddedConv(width, width, size, ahead, d) for d in dilations)
        self.convs2 = nn.ModuleList(PaddedConv(width, width, size, ahead) for _ in dilations)
        self.activations1 = nn.ModuleList(Snake(width) for _ in dilations)
        self.activations2 = nn.ModuleList(Snake(width) for _ in dilations)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        parts = self.activations1, self.convs1, self.activations2, self.convs2
        for snake1, conv1, snake2, conv2 in zip(*parts, strict=True):
            x = x + conv2(_masked(snake2(conv1(_masked(snake1(x), mask))), mask))
        return x


class F0Predictor(nn.Module):
    def __init__(self, width: int, causal: bool) -> None:
        super().__init__()
        first = PaddedConv(MEL_BINS, width, *((4, 3) if causal else (3, None)))
        rest = {n: PaddedConv(width, width, 3, 0 if causal else None) for n in (2, 4, 6, 8)}
        self.condnet = layers({0: first, **rest})
        self.classifier = nn.Linear(width, 1)

    def forward(self, mel: Tensor, frames: Tensor | None = None) -> Tensor:
        """Each mel frame's f0, in Hz. It is zero after a row's `frames`."""
        x = mel.mT.to(self.classifier.weight.dtype)
        mask = None if frames is None else within(frames, mel).mT
        for conv in self.condnet.values():
            assert isinstance(conv, PaddedConv)
            x = _masked(elu(convolve(conv, pad(x, (0, 0, *conv.margins)))), mask)
        return _masked(self.classifier(x).abs(), mask).double()


class Hift(nn.Module):
    """Turns `[..., bins, frames]` of mel into audio. If causal, more frames change only the end."""

    noise_table: Tensor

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
        self.stft = Stft(FFT, HOP)
        rng, table = np.random.default_rng(0), (NOISE_SAMPLES, shape.nb_harmonics + 1)
        noise = rng.random(table, "f4") if causal else rng.standard_normal(table, "f4")
        self.register_buffer("noise_table", torch.from_numpy(noise), persistent=False)

    @property
    def context(self) -> int:
        """If causal: how many earlier frames, at most, a frame's audio depends on."""

        def behind(module: nn.Module) -> int:
            return sum(conv.margins[0] for conv in module.modules() if isinstance(conv, PaddedConv))

        # The mel's own path, and the source's, which joins it at each level.
        through_source, frames, rate = behind(self.f0_predictor) + 1, 0.0, 1
        count = len(self.shape.resblock_kernel_sizes)
        for level, up in enumerate(self.ups):
            rate *= self.shape.upsample_rates[level]
            source = through_source + behind(self.source_resblocks[level]) / rate
            frames = max(frames + behind(up) / rate, source)
            frames += max(map(behind, self.resblocks[level * count :][:count])) / rate
        return math.ceil(frames + (behind(self.conv_post) + FFT // HOP) / rate)

    def noise(self, seed: int, first: int, frames: int) -> Array:
        """The source's noise for these frames. Each depends only on the seed and its index."""
        picks = upload(torch.from_numpy(noise_picks(seed, first, frames)), self.noise_table.device)
        return as_array(self.noise_at(picks))

    def noise_at(self, picks: Tensor) -> Tensor:
        """`[..., samples, harmonics]` of noise, for `[..., frames]` of `noise_picks`."""
        samples = picks[..., None] + torch.arange(MEL_HOP, device=picks.device)
        return self.noise_table[samples.flatten(-2)]

    def source(self, mel: Tensor, noise: Tensor, frames: Tensor | None = None) -> Tensor:
        """The excitation signal: harmonics of f0 where voiced, plus noise. One value a sample."""
        f0 = self.f0_predictor(mel, frames)
        return self.excitation(f0, self.cycles(f0), noise)

    def cycles(self, f0: Tensor) -> Tensor:
        """Each harmonic's phase after each frame. In float64, as it sums all that came before."""
        harmonics = torch.arange(1, self.shape.nb_harmonics + 2, device=f0.device)
        return (f0 * harmonics / SAMPLE_RATE % 1).cumsum(-2) * MEL_HOP

    def excitation(self, f0: Tensor, cycles: Tensor, noise: Tensor) -> Tensor:
        shape = self.shape
        if self.causal:  # the phase is constant within a frame
            cycles = cycles.unsqueeze(-2)
        else:
            tracks = cycles.mT.reshape(1, -1, cycles.shape[-2])
            tracks = interpolate(tracks, scale_factor=MEL_HOP, mode="linear")
            cycles = tracks.view(*cycles.mT.shape, MEL_HOP).movedim(-3, -1)
        sines = shape.nsf_alpha * (2 * math.pi * cycles).sin().float()
        voiced = (f0 > shape.nsf_voiced_threshold).unsqueeze(-2)
        noise = noise.unflatten(-2, (-1, MEL_HOP))
        mixed = torch.where(voiced, sines + shape.nsf_sigma * noise, shape.nsf_alpha / 3 * noise)
        excitation: Tensor = self.m_source["l_linear"](mixed).tanh().flatten(-3)
        return excitation

    def forward(self, mel: Tensor, source: Tensor, frames: Tensor | None = None) -> Tensor:
        """In a batch, `frames` gives each row's length, after which its mel must be zero."""
        if frames is None:
            frames = torch.full(mel.shape[:-2], mel.shape[-1], device=mel.device)
        spectra, x = self.stft(source, frames * MEL_HOP), self.conv_pre(mel)
        count, lengths = len(self.shape.resblock_kernel_sizes), frames
        # A convolution that looks ahead must see zeros after a row's end.
        mask = None if self.causal else within(lengths, x)
        for level, rate in enumerate(self.shape.upsample_rates):
            x = _masked(leaky_relu(x, self.shape.lrelu_slope), mask)
            if self.causal:
                x = x[..., None].expand(*x.shape, rate).flatten(-2)
            x, lengths, down = self.ups[level](x), lengths * rate, self.source_downs[level]
            if (stride := spectra.shape[-1] // x.shape[-1]) == 1:
                # There is one more spectrum than there are hops.
                x, lengths = pad(x, (1, 0), "reflect"), lengths + 1
            mask = None if self.causal else within(lengths, x)
            margins = (stride - 1, 0) if self.causal else (stride // 2,) * 2
            x = x + self.source_resblocks[level](down(pad(spectra, margins)), mask)
            first, *rest = (self.resblocks[level * count + n](x, mask) for n in range(count))
            x = sum(rest, first) / count
        log_magnitude, phase = self.conv_post(_masked(leaky_relu(x), mask)).chunk(2, dim=-2)
        magnitude, angle = log_magnitude.exp().clamp(max=100), phase.sin()
        spectra = torch.cat([magnitude * angle.cos(), magnitude * angle.sin()], dim=-2)
        return self.stft.inverse(spectra, lengths).clamp(
            -self.shape.audio_limit, self.shape.audio_limit
        )


def noise_picks(seed: int, first: int, frames: int) -> Array:
    """Where each frame's noise starts in the table. It follows from the seed and frame alone."""
    bits = np.random.PCG64(rng_at(seed, "source", 0).integers(2**63)).advance(first)
    return (bits.random_raw(frames) % (NOISE_SAMPLES - MEL_HOP)).astype(np.int64)


def _masked(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x * mask
