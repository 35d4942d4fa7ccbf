"""A checkpoint's ONNX graph, built at the first start and read from the disk cache after that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import InferenceSession

from omni_ray.checkpoint import SHARD_INDEX, Checkpoint
from omni_ray.engines.onnx.graph import MODEL, WEIGHTS, GraphBuilder, Inputs, signed_is_exact
from omni_ray.runtime.disk_cache import UNCACHED, cached_folder
from omni_ray.runtime.onnx_session import open_session
from omni_ray.weights.safetensors import Weights


@dataclass(frozen=True)
class CachedGraph:
    """Opens as a `GraphBuilder` does, and calls `build` only if the cache lacks its graph.

    `build` adds the nodes, and returns the named outputs. `key` is JSON values: the graph's name,
    and whatever `build` depends on other than the weights, config.json and `int8`.
    """

    checkpoint: Checkpoint
    key: object
    int8: bool
    build: Callable[[GraphBuilder, Weights], Mapping[str, str]]
    names: Mapping[str, str] = field(default_factory=dict)  # tensor prefixes; see `Weights`

    def open(self, inputs: Inputs, outputs: Mapping[str, str], threads: int) -> InferenceSession:
        """`outputs` follow those of `build`."""

        def write(folder: Path) -> None:
            # Opened after the cache has noted the files, so one replaced meanwhile cannot be stale.
            weights = Weights(self.checkpoint, self.names)
            with (folder / WEIGHTS).open("wb") as data:
                graph = GraphBuilder(self.int8, data)
                graph.save(inputs, {**self.build(graph, weights), **outputs})

        files = Weights(self.checkpoint, self.names).files()
        files += self.checkpoint.files & {"config.json", SHARD_INDEX}
        precision = [self.int8, self.int8 and signed_is_exact()]
        libraries = [np.__version__, onnx.__version__]
        key = [self.key, dict(self.names), precision, repr(inputs), dict(outputs), libraries]
        with cached_folder(key, map(self.checkpoint.path, files), write) as folder:
            copied = folder / WEIGHTS if folder.name.startswith(UNCACHED) else None
            return open_session(str(folder / MODEL), threads, copied=copied)
