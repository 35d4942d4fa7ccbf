"""The torch device and dtype that a stage computes in."""

from dataclasses import dataclass
from typing import Any

import torch

from omni_ray.errors import ConfigError, StageFailed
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
        device = open_gpu(runtime) if runtime.gpus else torch.device("cpu")
        return cls(device, DTYPES.get(precision, torch.float32))

    @property
    def on_gpu(self) -> bool:
        return self.device.type != "cpu"

    def floats(self, array: Array) -> torch.Tensor:
        return self.tensor(array).to(self.dtype)

    def tensor(self, values: Any) -> torch.Tensor:
        return upload(torch.tensor(values), self.device)


def open_gpu(runtime: Runtime) -> torch.device:
    """Set torch up for the replica's GPU, and add the GPU to its health checks."""
    # ROCm's torch also calls its device "cuda". Ray shows a replica only its own GPUs.
    if not torch.cuda.is_available():
        raise ConfigError(f"the {runtime.stage} has a GPU, but this torch cannot use one")
    if runtime.gpus < 1:  # Ray only counts shares; this keeps a stage to its own
        torch.cuda.set_per_process_memory_fraction(float(runtime.gpus))
    # cuDNN's attention builds a kernel for each new length, which would stall a reply.
    torch.backends.cuda.enable_cudnn_sdp(False)
    runtime.health_checks.add(check_gpu)
    return torch.device("cuda")


def check_gpu() -> None:
    """Raise if the CUDA context is lost. After a kernel's fault, every later call fails too."""
    try:
        torch.cuda.default_stream().query()  # it waits for nothing
    except RuntimeError as error:
        raise StageFailed(f"the GPU has failed: {str(error).splitlines()[0]}") from None


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to a device. From pinned memory, the host need not wait for the GPU's queue to empty."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def as_array(tensor: torch.Tensor) -> Array:
    """A blocking copy to the host, in float32."""
    return tensor.float().cpu().numpy()
