"""Strict access to safetensors files, one tensor at a time. A shard is fetched when needed."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np

from omni_ray.checkpoint import SHARD_INDEX, Checkpoint
from omni_ray.errors import ConfigError
from omni_ray.payload import Array
from omni_ray.weights.formats import ADVICE, MARKS, SCALES, Quantisation, quantisation_of

FLOATS = ("F64", "F32", "F16", "BF16")
FP8 = ("F8_E4M3", "F8_E5M2", "F8_E4M3FNUZ", "F8_E5M2FNUZ")


class Weights:
    """A checkpoint's tensors by name. Indexing gives float32 arrays.

    FP8 tensors are multiplied by their scales. Any other quantised tensor is a ConfigError.
    """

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
        """The tensor in the dtype that it was saved in, or float32 if that is FP8."""
        self.refuse_quantised([name])
        return self.raw(name) if self.is_float(name) else self._dequantised(name)

    def sliced(self, name: str) -> Any:
        """The tensor, to be read from its file a few rows at a time. FP8 is read whole."""
        self.refuse_quantised([name])
        return self._header(name) if self.is_float(name) else _LoadedSlice(self.stored(name))

    def raw(self, name: str) -> Any:
        """The tensor as it is on disk, even if it is quantised."""
        file, stored = self._file(name), self.stored_name(name)
        if self._framework == "np":
            # numpy gets a copy, and the file's pages would stay resident for as long as it is open.
            file = self._checkpoint.open_tensors(self._shards[stored], self._framework)
        return file.get_tensor(stored)

    def shape(self, name: str) -> list[int]:
        return list(self._header(name).get_shape())

    def is_float(self, name: str) -> bool:
        """Whether it is stored in floats of 16 bits or more."""
        return self._header(name).get_dtype() in FLOATS

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self]:
            self.refuse_quantised(missing)
            raise missing_tensors(self.model, map(self.stored_name, missing))

    def refuse_quantised(self, names: Iterable[str]) -> None:
        """Raise if one of these tensors is quantised in a way that we cannot read."""
        for name in names:
            layer, _, leaf = name.rpartition(".")
            for mark, method in MARKS.items() if leaf == "weight" else ():
                if f"{layer}.{mark}" in self:
                    raise self._unreadable(name, f"it has `{mark}`", method)
            if name in self and not self.is_float(name):
                dtype, scales = self._header(name).get_dtype(), self._scales(name)
                if dtype not in FP8:
                    raise self._unreadable(name, f"it is {dtype}")
                if len(scales) != 1:
                    raise self._unreadable(name, f"it is {dtype} with {len(scales) or 'no'} scales")
            elif leaf == "weight" and self._scales(name):
                raise self._unreadable(name, "it has a scale, but is not FP8")

    def stored_name(self, name: str) -> str:
        """The checkpoint's name for a tensor."""
        prefix = next((prefix for prefix in self._names if name.startswith(prefix)), None)
        return name if prefix is None else self._names[prefix] + name.removeprefix(prefix)

    def own_names(self) -> list[str]:
        """The caller's names for the tensors under its prefixes, or for all if it gave none."""
        prefixes = (self._names or {"": ""}).items()
        return [
            own + name.removeprefix(stored)
            for own, stored in prefixes
            for name in self._shards
            if name.startswith(stored)
        ]

    def files(self) -> list[str]:
        """The files that hold the tensors of `own_names`."""
        return sorted({self._shards[self.stored_name(name)] for name in self.own_names()})

    def _scales(self, name: str) -> list[str]:
        return [name + suffix for suffix in SCALES if name + suffix in self]

    def _dequantised(self, name: str) -> Any:
        from omni_ray.weights.fp8 import dequantise  # which imports torch

        found, source = self._quantisation, self._in_torch
        if found and not found.readable:  # FP8 may be only one step of its method
            raise self._unreadable(name, "it is not plain FP8")
        scale = source.raw(self._scales(name)[0])
        if not scale.is_floating_point():  # MXFP8 stores exponents
            raise self._unreadable(name, "its scales are integers")
        try:
            tensor = dequantise(source.raw(name), scale, found.block if found else None)
        except ValueError as error:
            raise self._unreadable(name, str(error)) from None
        return tensor if self._framework == "pt" else tensor.numpy()

    @cached_property
    def _quantisation(self) -> Quantisation | None:
        return quantisation_of(self._checkpoint)

    @cached_property
    def _in_torch(self) -> "Weights":
        """safetensors cannot give FP8 to numpy."""
        return Weights(self._checkpoint, self._names, "pt")

    def _unreadable(self, name: str, reason: str, method: str | None = None) -> ConfigError:
        found = self._quantisation
        method = found.name if found and not found.readable else method
        problem = f"is quantised with {method}" if method else "is quantised"
        tensor = self.stored_name(name)
        return ConfigError(
            f"'{self.model}' {problem}, and {tensor} cannot be read: {reason}; {ADVICE}"
        )

    def _header(self, name: str) -> Any:
        return self._file(name).get_slice(self.stored_name(name))

    def _file(self, name: str) -> Any:
        self.require([name])
        return self._open(self._shards[self.stored_name(name)])

    def _open(self, file: str) -> Any:
        if file not in self._opened:
            self._opened[file] = self._checkpoint.open_tensors(file, self._framework)
        return self._opened[file]


class _LoadedSlice:
    """A tensor in memory, with the interface of a safetensors slice."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def get_shape(self) -> list[int]:
        return list(self._tensor.shape)

    def __getitem__(self, index: Any) -> Any:
        return self._tensor[index]


def missing_tensors(model: str, names: Iterable[str]) -> ConfigError:
    return ConfigError(f"'{model}' lacks the tensor {_summary(names)}")


def unknown_tensors(model: str, names: Iterable[str]) -> ConfigError:
    problem = "has a tensor that its config has no place for"
    return ConfigError(f"'{model}' {problem}: {_summary(names)}")


def _summary(names: Iterable[str]) -> str:
    first, *others = sorted(names)
    return f"{first} and {len(others)} more" if others else first
