"""Writes the common decoder (RMS norm, rotary attention, gated MLP) as a fused ONNX graph.

Building it from the checkpoint's own tensors takes seconds and needs no exported copy.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper

from omni_ray.engines.weights import Weights
from omni_ray.payload import Array

# Architectures that differ only in their biases, and in whether they norm queries and keys.
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
BLOCK = 64  # weights and activations share one scale for this many values
FUSED = "com.microsoft"


def unsupported(config: Mapping[str, Any]) -> str | None:
    """Why this graph would not compute the model, if it would not."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if config.get("model_type") not in ARCHITECTURES:
        return f"it runs only {', '.join(ARCHITECTURES)}"
    if config.get("quantization_config"):
        return "its weights are already quantised"
    if config.get("hidden_act", "silu") != "silu":
        return "its activation is not SiLU"
    if config.get("sliding_window") and config.get("use_sliding_window", True):
        return "it uses a sliding window"
    if rope.get("rope_type", rope.get("type", "default")) in ("dynamic", "longrope"):
        return "its rotary frequencies change with length"
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    if head % 16:
        return "its head size is not a multiple of 16"
    return None


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float
    biased: frozenset[str]  # the projections that have a bias
    norms_heads: bool
    output_head: str


class DecoderGraph:
    """Inputs: `embeddings`, `last`, `fed`, `longest`, and `past.N` for each cache.

    `last` is each row's final position after the step, and `fed` is how many of the row's
    tokens are real. Outputs: `logits` for the final position, and `present.N`.
    """

    def __init__(self, weights: Weights, shape: Shape, int8: bool, data: BinaryIO) -> None:
        self._weights = weights
        self._shape = shape
        self._int8 = int8
        self._data = data  # tensors go beside the graph, as protobuf stops at 2 GB
        self._nodes: list[onnx.NodeProto] = []
        self._tensors: list[TensorProto] = []

    def build(self, angles: Array, rope_scale: float) -> onnx.ModelProto:
        rotary = [self._tensor((f(angles) * rope_scale).astype("f4")) for f in (np.cos, np.sin)]
        stream = "embeddings"
        for layer in range(self._shape.layers):
            at = f"model.layers.{layer}"
            normed = self._norm(stream, f"{at}.input_layernorm")
            attended = self._attention(normed, f"{at}.self_attn", layer, rotary)
            stream = self._op("Add", stream, attended)
            normed = self._norm(stream, f"{at}.post_attention_layernorm")
            stream = self._op("Add", stream, self._mlp(normed, f"{at}.mlp"))
        final = self._op("Gather", stream, self._indices(-1), axis=1)
        logits = self._linear(self._norm(final, "model.norm"), self._shape.output_head)
        self._nodes.append(helper.make_node("Identity", [logits], ["logits"]))
        return self._model()

    def _attention(self, x: str, at: str, layer: int, rotary: list[str]) -> str:
        shape = self._shape
        q, k, v = (f"{at}.{name}_proj" for name in "qkv")
        if shape.norms_heads:
            qkv = [
                self._norm_heads(self._linear(x, q), f"{at}.q_norm"),
                self._norm_heads(self._linear(x, k), f"{at}.k_norm"),
                self._linear(x, v),
            ]
        else:
            qkv = [self._linear(x, q, k, v), "", ""]
        past, present = ([f"{t}.{2 * layer + i}" for i in (0, 1)] for t in ("past", "present"))
        self._nodes.append(
            helper.make_node(
                "GroupQueryAttention",
                [*qkv, *past, "last", "longest", *rotary, *[""] * 7, "fed"],
                [at, *present],
                domain=FUSED,
                num_heads=shape.heads,
                kv_num_heads=shape.kv_heads,
                do_rotary=1,
            )
        )
        return self._linear(at, f"{at}.o_proj")

    def _mlp(self, x: str, at: str) -> str:
        gate = self._op("QuickGelu", self._linear(x, f"{at}.gate_proj"), domain=FUSED, alpha=1.0)
        gated = self._op("Mul", gate, self._linear(x, f"{at}.up_proj"))
        return self._linear(gated, f"{at}.down_proj")

    def _norm(self, x: str, at: str) -> str:
        scale = self._tensor(self._weights[f"{at}.weight"])
        return self._op("SimplifiedLayerNormalization", x, scale, epsilon=self._shape.epsilon)

    def _norm_heads(self, x: str, at: str) -> str:
        heads = self._op("Reshape", x, self._indices([0, 0, -1, self._shape.head_size]))
        return self._op("Reshape", self._norm(heads, at), self._indices([0, 0, -1]))

    def _linear(self, x: str, *names: str) -> str:
        """Several projections of one input run as one."""
        weight = np.concatenate([self._weights[f"{name}.weight"] for name in names])
        if self._int8:
            y = self._op(
                "MatMulNBits",
                x,
                *map(self._tensor, _quantise(weight)),
                domain=FUSED,
                N=weight.shape[0],
                K=weight.shape[1],
                bits=8,
                block_size=BLOCK,
                accuracy_level=4,  # int8 activations too
            )
        else:
            y = self._op("MatMul", x, self._tensor(weight.T))
        if names[0].rpartition(".")[2] not in self._shape.biased:
            return y
        bias = np.concatenate([self._weights[f"{name}.bias"] for name in names])
        return self._op("Add", y, self._tensor(bias))

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        output = f"{kind}.{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def _indices(self, values: int | list[int]) -> str:
        name = f"tensor.{len(self._tensors)}"
        self._tensors.append(onnx.numpy_helper.from_array(np.array(values, np.int64), name))
        return name

    def _tensor(self, array: Array) -> str:
        tensor = TensorProto(
            name=f"tensor.{len(self._tensors)}",
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        self._data.write(bytes(-self._data.tell() % 64))
        file = Path(self._data.name).name
        place = {"location": file, "offset": self._data.tell(), "length": array.nbytes}
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(array.tobytes())
        self._tensors.append(tensor)
        return tensor.name

    def _model(self) -> onnx.ModelProto:
        shape, info = self._shape, helper.make_tensor_value_info
        caches = range(2 * shape.layers)
        cache: list[str | int] = ["rows", shape.kv_heads, "capacity", shape.head_size]
        inputs = [
            info("embeddings", TensorProto.FLOAT, ["rows", "tokens", shape.width]),
            info("last", TensorProto.INT32, ["rows"]),
            info("fed", TensorProto.INT32, ["rows"]),
            info("longest", TensorProto.INT32, []),
            *(info(f"past.{n}", TensorProto.FLOAT, cache) for n in caches),
        ]
        outputs = [
            info("logits", TensorProto.FLOAT, None),
            *(info(f"present.{n}", TensorProto.FLOAT, cache) for n in caches),
        ]
        graph = helper.make_graph(self._nodes, "decoder", inputs, outputs, self._tensors)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _quantise(weight: Array) -> tuple[Array, Array]:
    """Symmetric int8 blocks, stored around 128, and their scales."""
    blocks = np.pad(weight, [(0, 0), (0, -weight.shape[1] % BLOCK)]).reshape(len(weight), -1, BLOCK)
    scales = np.maximum(np.abs(blocks).max(axis=2), 1e-12) / 127
    blocks /= scales[..., None]
    blocks += 128.5  # the cast rounds down
    return blocks.astype(np.uint8), scales
