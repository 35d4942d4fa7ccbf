"""Strict access to safetensors files, one tensor at a time."""

from collections.abc import Iterable

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors import SafetensorError, safe_open

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.payload import Array


class Weights:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._model = checkpoint.name
        self._files = {}
        for file in checkpoint.safetensors():
            try:
                opened = safe_open(checkpoint.path(file), framework="numpy")
            except SafetensorError as error:
                raise ConfigError(f"{file} of '{self._model}' is damaged: {error}") from None
            self._files.update(dict.fromkeys(opened.keys(), opened))

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def stored(self, name: str) -> Array:
        """The tensor in the type that it was saved in."""
        if name not in self._files:
            raise missing_tensors(self._model, [name])
        tensor: Array = self._files[name].get_tensor(name)
        return tensor

    def __getitem__(self, name: str) -> Array:
        return self.stored(name).astype(np.float32, copy=False)


def missing_tensors(model: str, names: Iterable[str]) -> ConfigError:
    first, *others = sorted(names)
    more = f" and {len(others)} more" if others else ""
    return ConfigError(f"'{model}' lacks the tensor {first}{more}")
