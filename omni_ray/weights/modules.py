"""Fills a torch module from its own tensors in a checkpoint, straight onto its device."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from omni_ray.weights.safetensors import Weights


def skeleton(build: Callable[[], Any]) -> Any:
    """A module whose parameters take no memory. Its computed buffers are real."""

    def emptied(module: object, name: str, parameter: torch.nn.Parameter) -> Any:
        return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"))

    with register_module_parameter_registration_hook(emptied):
        return build().eval()


def stored_parts(name: str, tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """A parameter as views, by their names on disk. Experts are stored one by one."""
    parent, _, leaf = name.rpartition(".")
    if not parent.endswith(".experts"):
        yield name, tensor
        return
    kinds = ("gate_proj", "up_proj") if leaf == "gate_up_proj" else (leaf,)
    for number, expert in enumerate(tensor):
        for kind, part in zip(kinds, expert.chunk(len(kinds)), strict=True):
            yield f"{parent}.{number}.{kind}.weight", part


def require_all(module: torch.nn.Module, weights: Weights) -> None:
    parameters = module.named_parameters()
    weights.require(stored for name, p in parameters for stored, _ in stored_parts(name, p))


@torch.no_grad()
def load_module(
    build: Callable[[], Any], checkpoint: Checkpoint, names: Mapping[str, str], place: Placement
) -> Any:
    module, weights = skeleton(build), Weights(checkpoint, names, "pt")
    require_all(module, weights)
    loaded = {}
    for name, empty in module.named_parameters():
        tensor = torch.empty(empty.shape, device=place.device, dtype=place.dtype)
        for stored, view in stored_parts(name, tensor):
            if (source := weights.stored(stored)).shape != view.shape:
                problem = (
                    f"{stored} is {list(source.shape)}, and its config says {list(view.shape)}"
                )
                raise ConfigError(f"in '{checkpoint.name}', {problem}")
            view.copy_(source)
        loaded[id(empty)] = torch.nn.Parameter(tensor, requires_grad=False)
    for name, empty in list(module.named_parameters(remove_duplicate=False)):  # tied ones too
        parent, _, leaf = name.rpartition(".")
        module.get_submodule(parent).register_parameter(leaf, loaded[id(empty)])
    return module.to(place.device)
