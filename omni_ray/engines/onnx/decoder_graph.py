"""Writes the common decoder (RMS norm, rotary attention, gated MLP) as a fused ONNX graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from omni_ray.engines.onnx.graph import FUSED, GraphBuilder
from omni_ray.engines.onnx.steps import FusedAttention
from omni_ray.payload import Array
from omni_ray.weights.safetensors import Weights

# Architectures that differ only in biases, norms of queries and keys, and layers without RoPE.
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "smollm3")


def unsupported(config: Mapping[str, Any]) -> str | None:
    """Why this graph would not compute the model, if it would not."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if config.get("model_type") not in ARCHITECTURES:
        return f"it runs only {', '.join(ARCHITECTURES)}"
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
    without_rope: frozenset[int] = frozenset()  # layers


class DecoderGraph:
    def __init__(
        self,
        graph: GraphBuilder,
        weights: Weights,
        shape: Shape,
        attention: FusedAttention,
        bits: int = 8,
    ) -> None:
        """`bits` is for the layers' weights, if the graph is quantised. The output head keeps 8."""
        self._graph, self._weights, self._shape, self._attention = graph, weights, shape, attention
        self._bits = bits

    def logits(self, angles: Array, rope_scale: float) -> str:
        """The logits of the tokens that the attention has `scored`, from the input `embeddings`."""
        graph = self._graph
        rotary = [graph.tensor((f(angles) * rope_scale).astype("f4")) for f in (np.cos, np.sin)]
        residual = "embeddings"
        normed = self._norm(residual, "model.layers.0.input_layernorm")
        for layer in range(self._shape.layers):
            prefix = f"model.layers.{layer}"
            qkv = self._project(normed, f"{prefix}.self_attn")
            rope = () if layer in self._shape.without_rope else rotary
            attended = self._attention.add_to(graph, layer, qkv, rope)
            attended = self._linear(attended, f"{prefix}.self_attn.o_proj")
            norm = f"{prefix}.post_attention_layernorm"
            residual, normed = self._add_and_norm(residual, attended, norm)
            is_last = layer + 1 == self._shape.layers
            norm = "model.norm" if is_last else f"model.layers.{layer + 1}.input_layernorm"
            residual, normed = self._add_and_norm(residual, self._mlp(normed, prefix), norm)
        head = self._weights.stored(f"{self._shape.output_head}.weight")
        return graph.linear(self._attention.scored(graph, normed), head)

    def _project(self, x: str, prefix: str) -> list[str]:
        q, k, v = (f"{prefix}.{name}_proj" for name in "qkv")
        if not self._shape.norms_heads:
            return [self._linear(x, q, k, v)]
        query = self._norm_heads(self._linear(x, q), f"{prefix}.q_norm")
        key = self._norm_heads(self._linear(x, k), f"{prefix}.k_norm")
        return [query, key, self._linear(x, v)]

    def _mlp(self, x: str, layer: str) -> str:
        op, prefix = self._graph.op, f"{layer}.mlp"
        gate = op("QuickGelu", self._linear(x, f"{prefix}.gate_proj"), domain=FUSED, alpha=1.0)
        gated = op("Mul", gate, self._linear(x, f"{prefix}.up_proj"))
        return self._linear(gated, f"{prefix}.down_proj")

    def _norm(self, x: str, prefix: str) -> str:
        scale = self._graph.tensor(self._weights[f"{prefix}.weight"])
        return self._graph.op("SimplifiedLayerNormalization", x, scale, epsilon=self._shape.epsilon)

    def _add_and_norm(self, residual: str, x: str, prefix: str) -> tuple[str, str]:
        """The sum and its norm, from one operator."""
        scale, total = self._graph.tensor(self._weights[f"{prefix}.weight"]), f"{prefix}.sum"
        fused: dict[str, Any] = {"domain": FUSED, "epsilon": self._shape.epsilon}
        kind = "SkipSimplifiedLayerNormalization"
        return total, self._graph.op(kind, x, residual, scale, also=["", "", total], **fused)

    def _norm_heads(self, x: str, prefix: str) -> str:
        heads = self._graph.reshape(x, -1, self._shape.head_size)
        return self._graph.op("Reshape", self._norm(heads, prefix), self._graph.op("Shape", x))

    def _linear(self, x: str, *names: str) -> str:
        """Several projections of one input run as one."""
        parts = [self._weights.stored(f"{name}.weight") for name in names]
        weight = np.concatenate(parts, dtype=np.float32)
        bias = None
        if names[0].rpartition(".")[2] in self._shape.biased:
            bias = np.concatenate([self._weights[f"{name}.bias"] for name in names])
        return self._graph.linear(x, weight, bias, self._bits)
