"""Fills a torch module from its own tensors in a checkpoint, straight onto its device."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.weights import Weights
from omni_ray.errors import ConfigError
from omni_ray.payload import Array
from omni_ray.stages import Runtime

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def of(cls, runtime: Runtime, precision: str) -> "Placement":
        torch.set_num_threads(runtime.threads)
        # ROCm's torch also calls its device "cuda". Ray shows a replica only its own GPUs.
        if runtime.gpus and not torch.cuda.is_available():
            raise ConfigError(f"the {runtime.stage} has a GPU, but this torch cannot use one")
        if 0 < runtime.gpus < 1:  # Ray only counts shares; this keeps a stage to its own
            torch.cuda.set_per_process_memory_fraction(float(runtime.gpus))
        device = torch.device("cuda" if runtime.gpus else "cpu")
        return cls(device, DTYPES.get(precision, torch.float32))

    def floats(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, device=self.device, dtype=self.dtype)

    def exact(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, device=self.device)


def as_array(tensor: torch.Tensor) -> Array:
    return tensor.float().cpu().numpy()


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


def quantise(module: torch.nn.Module) -> None:
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child) is torch.nn.Linear:
                setattr(parent, name, Int8Linear(child))


class Int8Linear(torch.nn.Module):
    """Each row of the input has its own scale, so no request changes another's result."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self.weight, scale = self._quantise(linear.weight.detach())
        self.scale = scale.T
        self.bias = linear.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, x.shape[-1])
        coarse, scale = self._quantise(rows)
        # A few huge activations would leave the others no bits, so the remainder goes in too.
        fine, fine_scale = self._quantise(rows - coarse * scale)
        first, second = torch._int_mm(torch.cat([coarse, fine]), self.weight.T).chunk(2)
        y = (first * scale + second * fine_scale) * self.scale
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], -1)

    @staticmethod
    def _quantise(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scale = x.abs().amax(dim=1, keepdim=True).clamp_min(1e-12) / 127
        return (x / scale).round().to(torch.int8), scale
