"""Writes ONNX graphs from a checkpoint's own tensors. That needs no export."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnxruntime import InferenceSession

from omni_ray.payload import Array
from omni_ray.runtime.onnx_session import open_session

BLOCK = 64  # weights and activations share one scale for this many values
FUSED = "com.microsoft"
MODEL, WEIGHTS = "model.onnx", "weights"  # a graph's two files
QUANTISED_AT_ONCE = 1 << 18  # values; a whole matrix in float32 could take a gigabyte
Inputs = Mapping[str, tuple[type, Sequence[int | str]]]  # each one's type and shape


@contextmanager
def new_graph(int8: bool) -> Iterator["GraphBuilder"]:
    """A builder in a temporary folder. A model's graph belongs in a `CachedGraph`."""
    with TemporaryDirectory(prefix="omni-ray-") as temp, Path(temp, WEIGHTS).open("wb") as data:
        yield GraphBuilder(int8, data)


class GraphBuilder:
    """Builds an ONNX graph. Each method adds nodes, and returns the name of their result."""

    def __init__(self, int8: bool, data: BinaryIO) -> None:
        self._int8 = int8
        self._data = data  # tensors go beside the graph, as protobuf stops at 2 GB
        self._nodes: list[onnx.NodeProto] = []
        self._tensors: list[TensorProto] = []
        self._numbers = count()

    def op(self, kind: str, *inputs: str, also: Sequence[str] = (), **attributes: Any) -> str:
        """`also` names the node's further outputs."""
        output = f"{kind}.{next(self._numbers)}"
        self._nodes.append(helper.make_node(kind, inputs, [output, *also], **attributes))
        return output

    def linear(self, x: str, weight: Array, bias: Array | None = None, bits: int = 8) -> str:
        """`weight` may be of any float type. In an int8 graph, it is stored in 8 or 4 `bits`."""
        if self._int8:
            stored = map(self.tensor, _quantise(weight, BLOCK, bits))
            sizes: dict[str, Any] = {"N": len(weight), "K": weight.shape[1], "block_size": BLOCK}
            # Accuracy level 4 makes the activations int8 too.
            y = self.op(
                "MatMulNBits", x, *stored, domain=FUSED, bits=bits, accuracy_level=4, **sizes
            )
        else:
            y = self.op("MatMul", x, self.tensor(np.asarray(weight, np.float32).T))
        return y if bias is None else self.op("Add", y, self.tensor(bias))

    def bulk_linear(self, x: str, weight: Array, bias: Array | None) -> str:
        """`linear` for many rows of one request. In int8, one scale a row doubles its speed."""
        if not self._int8:
            return self.linear(x, weight, bias)
        peaks = self.peaks(x, axis=-1)
        scaled, parts = self.op("Div", x, peaks), map(self.tensor, int8_columns(weight))
        y = self.op("DynamicQuantizeMatMul", scaled, *parts, domain=FUSED)
        y = self.op("Mul", y, peaks)
        return y if bias is None else self.op("Add", y, self.tensor(bias))

    def peaks(self, x: str, axis: int) -> str:
        """The largest magnitudes along an axis. They are never zero, so they can divide."""
        largest = self.op("ReduceMax", self.op("Abs", x), self.indices([axis]))
        return self.op("Add", largest, self.tensor(np.full(1, 1e-12, np.float32)))

    def switch(self, choice: str, branches: Sequence[Callable[[], str]], empty: Array) -> str:
        """The result of the branch whose number is `choice`. No other branch is computed.

        `empty` is like any branch's result, but has no rows on its second axis.
        """
        nothing, results = self.tensor(empty), []
        for number, branch in enumerate(branches):
            is_chosen = self.op("Equal", choice, self.indices(number))
            chosen = self._subgraph(branch)
            otherwise = self._subgraph(lambda: self.op("Identity", nothing))
            results.append(self.op("If", is_chosen, then_branch=chosen, else_branch=otherwise))
        return self.op("Concat", *results, axis=1)

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.indices(shape))

    def indices(self, values: int | Sequence[int]) -> str:
        name = f"tensor.{len(self._tensors)}"
        self._tensors.append(onnx.numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def tensor(self, array: Array) -> str:
        name, kind = f"tensor.{len(self._tensors)}", helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, dims=array.shape, data_type=kind)
        tensor.data_location = TensorProto.EXTERNAL
        self._data.write(bytes(-self._data.tell() % 64))
        file = Path(self._data.name).name
        location = {"location": file, "offset": self._data.tell(), "length": array.nbytes}
        for key, value in location.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(np.ascontiguousarray(array).data)
        self._tensors.append(tensor)
        return name

    def open(self, inputs: Inputs, outputs: Mapping[str, str], threads: int) -> InferenceSession:
        """Save the graph and open a session."""
        return open_session(str(self.save(inputs, outputs)), threads)

    def save(self, inputs: Inputs, outputs: Mapping[str, str]) -> Path:
        """Write the graph beside its tensors. `outputs` gives results their names."""
        info, code = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype
        renames = [helper.make_node("Identity", [v], [k]) for k, v in outputs.items() if k != v]
        sources = [info(name, code(np.dtype(kind)), dims) for name, (kind, dims) in inputs.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self._nodes + renames, "model", sources, results, self._tensors)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
        path = Path(self._data.name).with_name(MODEL)
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        self._data.flush()
        return path

    def _subgraph(self, build: Callable[[], str]) -> onnx.GraphProto:
        outer, self._nodes = self._nodes, []
        result = helper.make_tensor_value_info(build(), TensorProto.FLOAT, None)
        inner, self._nodes = self._nodes, outer
        return helper.make_graph(inner, result.name, [], [result])


@cache
def signed_is_exact() -> bool:
    """Signed weights are the fast ones, but their products overflow on x86 without VNNI."""
    with new_graph(int8=True) as graph:
        parts: list[Array] = [np.full((64, 64), 127, np.int8), np.ones(64, np.float32)]
        y = graph.op("DynamicQuantizeMatMul", "x", *map(graph.tensor, parts), domain=FUSED)
        session = graph.open({"x": (np.float32, [64, 64])}, {"y": y}, threads=1)
    return np.allclose(session.run(None, {"x": np.ones((64, 64), np.float32)}), 64 * 127)


def int8_columns(weight: Array) -> tuple[Array, Array, Array]:
    """An `[outputs, inputs]` weight for an int8 product: columns, scales and zero points."""
    stored, scales = _quantise(weight, weight.shape[1])
    if signed_is_exact():
        return (stored[:, 0].T - 128).view(np.int8), scales[:, 0], np.zeros(len(weight), np.int8)
    return stored[:, 0].T, scales[:, 0], np.full(len(weight), 128, np.uint8)


def _quantise(weight: Array, block: int, bits: int = 8) -> tuple[Array, Array]:
    """Symmetric blocks of whole numbers, stored around the middle of their range, and the scales.

    Two numbers of four bits share a byte, with the first in its low half.
    """
    rows, width = weight.shape
    stored = np.empty((rows, -(-width // block), block), np.uint8)
    scales = np.empty(stored.shape[:2], np.float32)
    step = max(1, QUANTISED_AT_ONCE // width)
    for start in range(0, rows, step):
        part = slice(start, start + step)
        blocks = np.zeros(stored[part].shape, np.float32)
        blocks.reshape(len(blocks), -1)[:, :width] = weight[part]
        scales[part] = _int8_scales(blocks) if bits == 8 else _int4_scales(blocks)
        blocks /= scales[part, :, None]
        blocks += 2 ** (bits - 1) + 0.5  # the cast rounds down
        stored[part] = blocks.clip(0, 2**bits - 1)
    return stored if bits == 8 else stored[..., ::2] | stored[..., 1::2] << 4, scales


def _int8_scales(blocks: Array) -> Array:
    scales: Array = np.maximum(np.abs(blocks).max(axis=2), 1e-12) / 127
    return scales


def _int4_scales(blocks: Array) -> Array:
    """The value furthest from zero becomes -8, whatever its sign, so all 16 levels have a use."""
    low, high = blocks.min(axis=2), np.maximum(blocks.max(axis=2), 1e-12)
    scales: Array = np.where(-low > high, low, high) / -8
    return scales
