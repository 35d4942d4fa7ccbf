"""Random weights, made on a device from each tensor's name when it is asked for."""

import json
import math
import re
import struct
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from omni_ray.checkpoint import Checkpoint
from omni_ray.weights.modules import skeleton, stored_parts

Shapes = Mapping[str, tuple[int, ...]]
FILE = "model.safetensors"
TABLES = re.compile(r"(embed_tokens|embedding|emb_text|emb_code)(\.\d+)?\.weight")
ONES = re.compile(r".*(weight|activations\d\.\d+\.alpha)")  # among vectors: norms and Snakes
# Or an audio encoder's output would owe more to positions and averages than to its audio.
TOWER = r"(audio_tower|^apm|^model\.encoder)\."
TOWER_GAINS = {TOWER + r"conv.*weight": 2.5, TOWER + r".*self_attn\.out_proj": 0.2}
LOGITS = 3.0  # their standard deviation


@dataclass(frozen=True)
class RandomWeights:
    """Scaled by fan-in, so that activations stay finite at any depth.

    `heads` gives the first control token of each output layer. Those get logits near zero, far
    below the best, so a reply never stops early. `gains` multiplies the tensors that match a regex.
    """

    device: torch.device
    heads: Mapping[str, int] = field(default_factory=dict)
    gains: Mapping[str, float] = field(default_factory=dict)

    def tensor(self, name: str, shape: tuple[int, ...]) -> Tensor:
        mean, deviation = 0.0, math.prod(shape[1:]) ** -0.5
        if name in self.heads:
            deviation *= LOGITS
        elif len(shape) < 2:
            mean, deviation = float(bool(ONES.fullmatch(name))), 0.05
        elif TABLES.search(name):
            deviation = 1
        gains = {**TOWER_GAINS, **self.gains}
        deviation *= math.prod(gain for part, gain in gains.items() if re.search(part, name))
        random = torch.Generator(self.device).manual_seed(zlib.crc32(name.encode()))
        tensor = torch.empty(shape, dtype=torch.bfloat16, device=self.device)
        tensor.normal_(mean, deviation, generator=random)
        if name in self.heads:
            tensor[self.heads[name] :] *= 0.01
        return tensor

    def write_pickle(self, path: Path, build: Callable[[], Any]) -> None:
        """Only the speech models are pickled, and they are small enough to write out."""
        stored = skeleton(build).state_dict().items()
        torch.save({name: self.tensor(name, tuple(t.shape)).cpu() for name, t in stored}, path)

    def checkpoint(self, folder: Path, shapes: Shapes) -> "RandomCheckpoint":
        """The folder, with a safetensors file of which only the header takes room on disk."""
        header, end = {}, 0
        for name, shape in shapes.items():
            start, end = end, end + 2 * math.prod(shape)
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        text = json.dumps(header).encode()
        with (folder / FILE).open("wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            file.truncate(file.tell() + end)
        found = Checkpoint.locate(str(folder))
        return RandomCheckpoint(found.name, found.files, found.folder, weights=self, shapes=shapes)


def shapes_of(build: Callable[[], Any], prefix: str = "") -> dict[str, tuple[int, ...]]:
    """A module's tensors, as a checkpoint stores them."""
    parts = (part for pair in skeleton(build).named_parameters() for part in stored_parts(*pair))
    return {prefix + name: tuple(tensor.shape) for name, tensor in parts}


@dataclass(frozen=True, kw_only=True)
class RandomCheckpoint(Checkpoint):
    weights: RandomWeights = field(compare=False)
    shapes: Shapes = field(compare=False, repr=False)

    def open_tensors(self, file: str, framework: str) -> "_RandomFile":
        return _RandomFile(self, framework)


@dataclass(frozen=True)
class _RandomFile:
    """Stands for what `safetensors.safe_open` returns."""

    checkpoint: RandomCheckpoint
    framework: str

    def keys(self) -> list[str]:
        return list(self.checkpoint.shapes)

    def get_tensor(self, name: str) -> Any:
        tensor = self.checkpoint.weights.tensor(name, self.checkpoint.shapes[name])
        return tensor if self.framework == "pt" else tensor.float().cpu().numpy()

    def get_slice(self, name: str) -> "_RandomSlice":
        return _RandomSlice(self, name)


class _RandomSlice:
    def __init__(self, file: _RandomFile, name: str) -> None:
        self._file, self._name = file, name

    def get_shape(self) -> list[int]:
        return list(self._file.checkpoint.shapes[self._name])

    def get_dtype(self) -> str:
        return "BF16"

    def __getitem__(self, index: Any) -> Any:
        return self._on_host[index]

    @cached_property
    def _on_host(self) -> Any:
        tensor = self._file.get_tensor(self._name)
        return tensor.cpu() if isinstance(tensor, Tensor) else tensor
