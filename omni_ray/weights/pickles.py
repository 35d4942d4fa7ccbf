"""Loads a torch module strictly from a pickled file (.pt, .pth), without running any code in it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from omni_ray.weights.modules import check_tensors, skeleton

# Weight norm's suffixes, magnitude to direction, in torch's old and new spellings.
NORMED = {
    ".weight_g": ".weight_v",
    ".parametrizations.weight.original0": ".parametrizations.weight.original1",
}
FLOAT_DTYPES = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
Tensors = dict[str, torch.Tensor]


def read_pickle(path: Path) -> Mapping[str, Any]:
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except Exception as error:  # damage shows as almost any error
        raise ConfigError(
            f"{path} is damaged, or holds more than weights ({type(error).__name__}); "
            "replace it with a good copy"
        ) from None
    if not isinstance(content, Mapping):
        raise ConfigError(f"{path.name} holds no named weights")
    return content


def fold_weight_norms(stored: Mapping[str, Any], prefix: str = "") -> Tensors:
    """Strip `prefix` from the names, and fold each weight norm into a plain weight."""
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
    """Load a module's state dict. A leftover tensor is an error, unless it ends with `unused`."""
    module = skeleton(build)
    expected = module.state_dict()
    for name in expected.keys() & tensors.keys():
        stored = tensors[name].dtype
        if expected[name].is_floating_point() and stored not in FLOAT_DTYPES:
            raise ConfigError(f"'{source}' is quantised, and {name} cannot be read: it is {stored}")
    check_tensors(
        source,
        expected,
        set(tensors),
        shape_of=lambda name: tensors[name].shape,
        is_unexpected=lambda name: not name.endswith(unused),
    )
    placed = {name: tensors[name].to(place.device, place.dtype) for name in expected}
    module.load_state_dict(placed, assign=True)
    return module.requires_grad_(False).to(place.device)
