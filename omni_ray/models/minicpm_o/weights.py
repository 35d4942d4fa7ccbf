"""Each stage's own tensors, from the checkpoint's safetensors."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from omni_ray.models.minicpm_o.layout import Layout
from omni_ray.runtime.device import Placement
from omni_ray.weights.modules import load_module
from omni_ray.weights.safetensors import Weights, unknown_tensors

# The makers' code never reads the first. The others are computed.
UNUSED = ("projector_spk.", ".inv_freq", ".position_ids", "resampler.pos_embed")


class Projector(nn.Module):
    def __init__(self, given: int, made: int) -> None:
        super().__init__()
        self.linear1, self.linear2 = nn.Linear(given, made), nn.Linear(made, made)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.linear2(self.linear1(x).relu())
        return result


def load(build: Callable[[], Any], layout: Layout, place: Placement, prefix: str = "") -> Any:
    """Every tensor under the names of the module's parts must have its place."""
    module = load_module(build, layout.checkpoint, {"": prefix}, place)
    own = (prefix,) if prefix else tuple(f"{name}." for name, _ in module.named_children())
    placed = {prefix + name for name in module.state_dict()}
    left = (
        name for name in Weights(layout.checkpoint).stored_names - placed if name.startswith(own)
    )
    if extra := [name for name in left if not any(part in name for part in UNUSED)]:
        raise unknown_tensors(layout.checkpoint.name, extra)
    return module
