"""What the conditional flow matching (CFM) decoders share: noise, Euler's method, and layers."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, leaky_relu, linear, pad

from omni_ray.models.common.speech.shapes import LOOKAHEAD, MEL_BINS, SOLVER_STEPS

STEPS = SOLVER_STEPS
TIMES = [1 - math.cos(step / STEPS * math.pi / 2) for step in range(STEPS + 1)]
NOISE_FRAMES = 15_000
TIME_WIDTH = 256  # of the sinusoidal timestep embedding
# Takes the step's number, its time, and a pair: the mel to estimate with and without conditions.
Velocity = Callable[[int, float, Tensor], Tensor]


@cache
def starting_noise(device: torch.device) -> Tensor:
    """Fixed `[frames, bins]` noise, so that a frame is the same each time that it is solved."""
    noise = torch.randn(MEL_BINS, NOISE_FRAMES, generator=torch.Generator().manual_seed(0))
    return noise.T.contiguous().to(device)


def solve(velocity: Velocity, noise: Tensor, guidance: float) -> Iterator[Tensor]:
    """Euler's method on a cosine schedule, with classifier-free guidance. Yields each step."""
    mel = noise
    for step, (t, next_t) in enumerate(pairwise(TIMES)):
        guided, free = velocity(step, t, mel.expand(2, *mel.shape))
        mel = mel.add(guided.lerp(free, -guidance), alpha=next_t - t)
        yield mel


def timestep_mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(TIME_WIDTH, width), nn.SiLU(), nn.Linear(width, width))


def with_blank(conditions: Tensor) -> Tensor:
    return torch.stack([conditions, torch.zeros_like(conditions)])


def modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Adaptive layer norm (adaLN)."""
    return ada_norm(x, shift, 1 + scale)


def ada_norm(x: Tensor, shift: Tensor, gain: Tensor) -> Tensor:
    """adaLN in one kernel, where `gain` is one more than the scale."""
    return layer_norm(x, x.shape[-1:], gain, shift, eps=1e-6)


def layers(modules: dict[int, nn.Module]) -> nn.ModuleDict:
    """Layers under their checkpoint indices, which skip the layers without weights."""
    return nn.ModuleDict({str(number): module for number, module in modules.items()})


def convolve(conv: nn.Module, x: Tensor) -> Tensor:
    """An unpadded convolution of `[..., time, width]`, as a matmul.

    cuDNN would plan anew for each length, and would round float32 to TF32.
    """
    assert isinstance(conv, nn.Conv1d) and conv.bias is not None
    windows = x.unfold(-2, conv.kernel_size[0], 1)
    if conv.groups == 1:
        return linear(windows.flatten(-2), conv.weight.flatten(1), conv.bias)
    # A grouped kernel is long, so its windows are large. With channels last they copy in runs.
    weight = conv.weight.mT.flatten(1).unflatten(0, (conv.groups, -1))
    groups = windows.unflatten(-2, (conv.groups, -1)).mT.reshape(-1, conv.groups, weight.shape[2])
    mixed: Tensor = (groups.transpose(0, 1) @ weight.mT).transpose(0, 1)
    return mixed.reshape(*windows.shape[:-2], -1) + conv.bias


def padded_stack(rows: list[Tensor], count: int, length: int) -> Tensor:
    """Stack `[time, ...]` tensors into `[count, length, ...]`, with zeros after each."""
    batch = rows[0].new_zeros(count, length, *rows[0].shape[1:])
    for number, row in enumerate(rows):
        batch[number, : len(row)] = row
    return batch


class Lookahead(nn.Module):
    """Convolutions that mix the next three codes into each one."""

    BEHIND = 2  # earlier codes that it also sees

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(width, inner, LOOKAHEAD + 1)
        self.conv2 = nn.Conv1d(inner, width, self.BEHIND + 1)

    def forward(self, x: Tensor, last: bool, past: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`x` is `[codes, width]`. Its last three give no output, unless they end the speech."""
        x = pad(x, (0, 0, 0, LOOKAHEAD)) if last else x
        inner = leaky_relu(convolve(self.conv1, x))
        inner = pad(inner, (0, 0, self.BEHIND, 0)) if past is None else torch.cat([past, inner])
        return x[:-LOOKAHEAD] + convolve(self.conv2, inner), inner[-self.BEHIND :]
