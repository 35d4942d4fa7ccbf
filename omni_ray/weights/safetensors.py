"""Strict access to safetensors files, one tensor at a time. A shard is fetched when needed."""

from collections.abc import Iterable, Mapping
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from safetensors import SafetensorError

from omni_ray.checkpoint import SHARD_INDEX, Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.payload import Array


class Weights:
    """A checkpoint's tensors by name. Indexing gives float32 arrays."""

    def __init__(
        self, checkpoint: Checkpoint, names: Mapping[str, str] | None = None, framework: str = "np"
    ) -> None:
        """`names` maps prefixes of the caller's tensor names to prefixes in the checkpoint."""
        self.model = checkpoint.name
        self._checkpoint, self._names, self._framework = checkpoint, names or {}, framework
        self._opened: dict[str, Any] = {}
        self._shards: dict[str, str]
        if (files := checkpoint.safetensors()) == ["model.safetensors"]:
            self._shards = dict.fromkeys(self._open(files[0]).keys(), files[0])
        else:
            self._shards = checkpoint.json(SHARD_INDEX)["weight_map"]
        self.stored_names = set(self._shards)

    def __contains__(self, name: str) -> bool:
        return self.stored_name(name) in self._shards

    def __getitem__(self, name: str) -> Array:
        return np.asarray(self.stored(name), np.float32)

    def stored(self, name: str) -> Any:
        """The tensor in the dtype that it was saved in."""
        return self._file(name).get_tensor(self.stored_name(name))

    def sliced(self, name: str) -> Any:
        """The tensor, to be read from its file a few rows at a time."""
        return self._file(name).get_slice(self.stored_name(name))

    def require(self, names: Iterable[str]) -> None:
        if missing := [self.stored_name(name) for name in names if name not in self]:
            raise missing_tensors(self.model, missing)

    def stored_name(self, name: str) -> str:
        """The checkpoint's name for a tensor."""
        prefix = next((prefix for prefix in self._names if name.startswith(prefix)), None)
        return name if prefix is None else self._names[prefix] + name.removeprefix(prefix)

    def _file(self, name: str) -> Any:
        self.require([name])
        return self._open(self._shards[self.stored_name(name)])

    def _open(self, file: str) -> Any:
        if file not in self._opened:
            try:
                self._opened[file] = self._checkpoint.open_tensors(file, self._framework)
            except SafetensorError as error:
                raise ConfigError(f"{file} of '{self.model}' is damaged: {error}") from None
        return self._opened[file]


def missing_tensors(model: str, names: Iterable[str]) -> ConfigError:
    return ConfigError(f"'{model}' lacks the tensor {_summary(names)}")


def unknown_tensors(model: str, names: Iterable[str]) -> ConfigError:
    problem = "has a tensor that its config has no place for"
    return ConfigError(f"'{model}' {problem}: {_summary(names)}")


def _summary(names: Iterable[str]) -> str:
    first, *others = sorted(names)
    return f"{first} and {len(others)} more" if others else first
