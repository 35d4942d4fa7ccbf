"""The torch device and dtype that a stage computes in."""

from dataclasses import dataclass
from typing import Any

import torch

from omni_ray.errors import ConfigError
from omni_ray.payload import Array
from omni_ray.runtime import Runtime

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True)
class Placement:
    """A device and a float dtype. `floats` makes a tensor in both; `tensor` keeps its dtype."""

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

    def tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, device=self.device)


def as_array(tensor: torch.Tensor) -> Array:
    return tensor.float().cpu().numpy()
