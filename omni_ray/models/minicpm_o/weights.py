"""Loads each stage's own tensors from the checkpoint's safetensors."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor, nn

from omni_ray.models.minicpm_o.layout import MiniLayout
from omni_ray.runtime.device import Placement
from omni_ray.weights.modules import load_module

# The makers' code never reads the first. The others are computed.
UNUSED = ("projector_spk.", ".inv_freq", ".position_ids", "resampler.pos_embed")
M = TypeVar("M")


class Projector(nn.Module):
    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(n_in, n_out), nn.Linear(n_out, n_out)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.linear2(self.linear1(x).relu())
        return result


def load(build: Callable[[], M], layout: MiniLayout, device: Placement, prefix: str = "") -> M:
    """Load a module strictly: a leftover tensor under its names is an error."""
    module: M = load_module(build, layout.checkpoint, {"": prefix}, device, UNUSED)
    return module
