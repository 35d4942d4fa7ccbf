"""What the conditional flow matching (CFM) decoders share: noise, the solver, and layers."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad

from omni_ray.models.common.speech.shapes import LOOKAHEAD, MEL_BINS

STEPS = 10
NOISE_FRAMES = 15_000
TIME_WIDTH = 256  # of the sinusoidal timestep embedding
# Takes the step's number, its time, and a batch of two: with and without the conditions.
Velocity = Callable[[int, float, Tensor], Tensor]


@cache
def starting_noise(device: torch.device) -> Tensor:
    """Fixed `[frames, bins]` noise, so that a frame is the same each time that it is solved."""
    noise = torch.randn(MEL_BINS, NOISE_FRAMES, generator=torch.Generator().manual_seed(0))
    return noise.T.contiguous().to(device)


def solve(velocity: Velocity, noise: Tensor, guidance: float) -> Iterator[Tensor]:
    """Euler's method on a cosine schedule, with classifier-free guidance. Yields each step."""
    times = [1 - math.cos(step / STEPS * math.pi / 2) for step in range(STEPS + 1)]
    mel = noise
    for step, (t, next_t) in enumerate(pairwise(times)):
        guided, free = velocity(step, t, mel.expand(2, -1, -1))
        mel = mel + (next_t - t) * (guided + guidance * (guided - free))
        yield mel


def solve_conditioned(
    estimator: Velocity, conditions: Tensor, noise: Tensor, guidance: float
) -> Iterator[Tensor]:
    """`solve`, for an estimator that takes each mel frame followed by its conditions."""
    batch = with_blank(conditions)
    return solve(lambda n, t, mel: estimator(n, t, torch.cat([mel, batch], dim=2)), noise, guidance)


def timestep_mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(TIME_WIDTH, width), nn.SiLU(), nn.Linear(width, width))


def with_blank(conditions: Tensor) -> Tensor:
    return torch.stack([conditions, torch.zeros_like(conditions)])


def modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Adaptive layer norm (adaLN)."""
    return nn.functional.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift


def layers(modules: dict[int, nn.Module]) -> nn.ModuleDict:
    """Layers under their checkpoint indices, which skip the layers without weights."""
    return nn.ModuleDict({str(number): module for number, module in modules.items()})


class Lookahead(nn.Module):
    """Convolutions that mix the next three codes into each one."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(width, inner, LOOKAHEAD + 1)
        self.conv2 = nn.Conv1d(inner, width, 3)

    def forward(self, x: Tensor, last: bool, past: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """`x` is `[codes, width]`. Its last three give no output, unless they end the speech."""
        x = pad(x, (0, 0, 0, LOOKAHEAD)) if last else x
        inner = leaky_relu(self.conv1(x.T))
        inner = pad(inner, (2, 0)) if past is None else torch.cat([past, inner], dim=1)
        return x[:-LOOKAHEAD] + self.conv2(inner).T, inner[:, -2:]
