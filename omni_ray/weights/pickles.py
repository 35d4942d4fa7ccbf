"""Fills a module from a file that torch pickled. Nothing in the file is run."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from omni_ray.weights.modules import skeleton
from omni_ray.weights.safetensors import missing_tensors, unknown_tensors

# A weight that is stored as a length and a direction, in torch's two spellings.
NORMED = {
    ".weight_g": ".weight_v",
    ".parametrizations.weight.original0": ".parametrizations.weight.original1",
}
Tensors = dict[str, torch.Tensor]


def read_pickle(path: Path) -> Mapping[str, Any]:
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # damage shows as almost any error
        raise ConfigError(
            f"{path.name} is damaged, or holds more than weights ({type(error).__name__})"
        ) from None
    if not isinstance(content, Mapping):
        raise ConfigError(f"{path.name} holds no named weights")
    return content


def fold_weight_norms(stored: Mapping[str, Any], prefix: str = "") -> Tensors:
    """Without the prefix, where they have it, and with weight norms multiplied out."""
    tensors = {name.removeprefix(prefix): tensor for name, tensor in stored.items()}
    for name in list(tensors):
        for length, direction in NORMED.items():
            layer = name.removesuffix(length)
            if layer != name and layer + direction in tensors:
                parts = tensors.pop(name), tensors.pop(layer + direction)
                tensors[f"{layer}.weight"] = weight_norm(*parts)
    return tensors


def weight_norm(length: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    rows = direction.float().flatten(1)
    weight: torch.Tensor = rows * (length.float().view(-1, 1) / rows.norm(dim=1, keepdim=True))
    return weight.view(direction.shape)


def load_tensors(
    build: Callable[[], Any],
    tensors: Tensors,
    source: str,
    place: Placement,
    unused: tuple[str, ...] = (),
) -> Any:
    """Every tensor must have its place, unless its name ends as one of the `unused`."""
    module = skeleton(build)
    wanted = module.state_dict()
    if missing := wanted.keys() - tensors.keys():
        raise missing_tensors(source, missing)
    if extra := [name for name in tensors if name not in wanted and not name.endswith(unused)]:
        raise unknown_tensors(source, extra)
    for name, empty in wanted.items():
        if (shape := tensors[name].shape) != empty.shape:
            problem = f"{name} is {list(shape)}, and its config says {list(empty.shape)}"
            raise ConfigError(f"in '{source}', {problem}")
    placed = {name: tensors[name].to(place.device, place.dtype) for name in wanted}
    module.load_state_dict(placed, assign=True)
    return module.requires_grad_(False).to(place.device)
