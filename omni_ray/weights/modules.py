"""Loads a torch module strictly, straight onto its device. Every loader shares `check_tensors`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from omni_ray.weights.formats import FP8_EXTRAS
from omni_ray.weights.safetensors import Weights, missing_tensors, unknown_tensors


def check_tensors(
    source: str,
    expected: Mapping[str, torch.Tensor],
    stored: set[str],
    shape_of: Callable[[str], Sequence[int]],
    is_unexpected: Callable[[str], bool],
    stored_name: Callable[[str], str] = str,
) -> None:
    """Raise a ConfigError if a source has a missing, unexpected or misshapen tensor.

    `expected` and `shape_of` use the module's names, which `stored_name` turns into the source's.
    `is_unexpected` judges each stored tensor that is left over.
    """
    needed = set(map(stored_name, expected))
    if missing := needed - stored:
        raise missing_tensors(source, missing)
    if unexpected := list(filter(is_unexpected, stored - needed)):
        raise unknown_tensors(source, unexpected)
    for name, tensor in expected.items():
        if (shape := list(shape_of(name))) != list(tensor.shape):
            problem = f"{name} is {shape}, and its config says {list(tensor.shape)}"
            raise ConfigError(f"in '{source}', {problem}")


def skeleton(build: Callable[[], Any]) -> Any:
    """Build a module with its parameters on the meta device. Its computed buffers are real."""

    def to_meta(module: object, name: str, parameter: nn.Parameter) -> Any:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"))

    with register_module_parameter_registration_hook(to_meta):
        return build().eval()


def stored_parts(name: str, tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """Split a parameter into views, named as on disk, where MoE experts are stored one by one."""
    parent, _, leaf = name.rpartition(".")
    if not parent.endswith(".experts"):
        yield name, tensor
        return
    kinds = ("gate_proj", "up_proj") if leaf == "gate_up_proj" else (leaf,)
    for number, expert in enumerate(tensor):
        for kind, part in zip(kinds, expert.chunk(len(kinds)), strict=True):
            yield f"{parent}.{number}.{kind}.weight", part


def require_all(module: nn.Module, weights: Weights, unused: Sequence[str] | None = None) -> None:
    """Check a module's parameters against safetensors. See `load_module` for `unused`."""
    children = tuple(weights.stored_name(f"{name}.") for name, _ in module.named_children())
    own_prefixes = weights.stored_name("") or children
    known = set(map(weights.stored_name, module.state_dict()))  # with buffers and tied weights

    def is_unexpected(name: str) -> bool:
        if unused is None or name in known or not name.startswith(own_prefixes):
            return False
        return not name.endswith(FP8_EXTRAS) and not any(part in name for part in unused)

    expected = dict(part for pair in module.named_parameters() for part in stored_parts(*pair))
    weights.require(expected)  # before any more shards are fetched
    weights.refuse_quantised(expected)  # or a packed tensor would be called misshapen
    stored, shape_of = weights.stored_names, weights.shape
    check_tensors(weights.model, expected, stored, shape_of, is_unexpected, weights.stored_name)


@torch.no_grad()
def load_module(
    build: Callable[[], Any],
    checkpoint: Checkpoint,
    names: Mapping[str, str],
    place: Placement,
    unused: Sequence[str] | None = None,
) -> Any:
    """Load a module from safetensors, one tensor at a time. `names` is as for `Weights`.

    With `unused`, a leftover tensor under the module's own prefixes is an error, unless its name
    contains one of those strings.
    """
    module, weights = skeleton(build), Weights(checkpoint, names, "pt")
    require_all(module, weights, unused)
    loaded = {}
    for name, empty in module.named_parameters():
        tensor = torch.empty(empty.shape, device=place.device, dtype=place.dtype)
        for part, view in stored_parts(name, tensor):
            view.copy_(weights.stored(part))
        loaded[id(empty)] = nn.Parameter(tensor, requires_grad=False)
    for name, empty in list(module.named_parameters(remove_duplicate=False)):  # tied ones too
        parent, _, leaf = name.rpartition(".")
        module.get_submodule(parent).register_parameter(leaf, loaded[id(empty)])
    return module.to(place.device)
