"""Whisper's layers, written into ONNX graphs."""

from collections.abc import Mapping
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from omni_ray.engines.onnx.graph import FUSED, GraphBuilder
from omni_ray.engines.onnx.steps import FusedAttention
from omni_ray.payload import Array
from omni_ray.weights.safetensors import Weights


class WhisperLayers:
    """Adds the encoder or the decoder to a graph. Each public method returns its outputs' names."""

    def __init__(self, graph: GraphBuilder, weights: Weights, config: Mapping[str, Any], name: str):
        self._graph, self._weights, self._prefix = graph, weights, f"model.{name}."
        self._layers = [f"layers.{n}" for n in range(config[f"{name}_layers"])]
        self._multiply = graph.bulk_linear if name == "encoder" else graph.linear
        self._heads: int = config[f"{name}_attention_heads"]
        self._head_size: int = config["d_model"] // self._heads

    def states(self) -> str:
        """The encoder's hidden states, from `mel` and the arrays of a `FrameLayout`."""
        return reduce(self._encoder_layer, range(len(self._layers)), "mel")

    def one_layer(self) -> str:
        """`states`, a run for each `layer`. The first reads `mel`, and each later one `hidden`."""
        inputs = ["mel", *["hidden"] * (len(self._layers) - 1)]
        layers = [partial(self._encoder_layer, x, number) for number, x in enumerate(inputs)]
        empty = np.zeros((1, 0, self._heads * self._head_size), np.float32)
        return self._graph.switch("layer", layers, empty)

    def cross_kv(self) -> str:
        """The cross-attention KV cache for `states`, as `[frames, caches, heads, head size]`."""
        parts = [self._parts(f"{at}.encoder_attn", "kv") for at in self._layers]
        both = self._graph.bulk_linear("states", *map(np.concatenate, zip(*parts, strict=True)))
        return self._graph.reshape(both, 0, -1, self._heads, self._head_size)

    def int8_cross_kv(self) -> dict[str, str]:
        """`cross_kv` in int8, and its `scales`, as `[caches, width]`. Each channel has its own."""
        graph, op, caches, scales = self._graph, self._graph.op, [], []
        one, zero = graph.tensor(np.ones((), np.float32)), graph.tensor(np.zeros((), np.int8))
        for at, part in product(self._layers, "kv"):  # one at a time, each stays in the CPU's cache
            x = graph.bulk_linear("states", *self._parts(f"{at}.encoder_attn", part))
            peaks = graph.peaks(x, axis=0)
            scales.append(op("Div", peaks, graph.tensor(np.full(1, 127, np.float32))))
            caches.append(op("QuantizeLinear", op("Div", x, scales[-1]), one, zero))
        both = graph.reshape(op("Concat", *caches, axis=1), 0, -1, self._heads, self._head_size)
        return {"cross_kv": both, "scales": op("Concat", *scales, axis=0)}

    def step(self, self_attn: FusedAttention, cross_attn: FusedAttention) -> dict[str, str]:
        """One decoder step: the last `logits`, and each layer's cross-attention `queries`."""
        graph, op, x, queries = self._graph, self._graph.op, "embeddings", []
        for layer, at in enumerate(self._layers):
            normed = self._norm(x, f"{at}.self_attn_layer_norm")
            qkv = self._project(normed, f"{at}.self_attn", "qkv")
            attended = self_attn.add_to(graph, layer, [qkv])
            x = op("Add", x, self._linear(attended, f"{at}.self_attn.out_proj"))
            normed = self._norm(x, f"{at}.encoder_attn_layer_norm")
            queries.append(self._project(normed, f"{at}.encoder_attn", "q"))
            attended = self._cross_attention(cross_attn, layer, queries[-1])
            x = self._mlp(op("Add", x, self._linear(attended, f"{at}.encoder_attn.out_proj")), at)
        final = self._norm(op("Gather", x, graph.indices(-1), axis=1), "layer_norm")
        logits = graph.linear(final, self._weights.stored(f"{self._prefix}embed_tokens.weight"))
        return {"logits": logits, "queries": op("Concat", *queries, axis=2)}

    def _cross_attention(self, attention: FusedAttention, layer: int, query: str) -> str:
        """An int8 cache needs the input `scales`, as `[caches, rows, 1, width]`."""
        graph = self._graph

        def scaled(x: str, cache: int) -> str:
            if not attention.is_int8:
                return x
            return graph.op("Mul", x, graph.op("Gather", "scales", graph.indices(cache)))

        # Only this operator takes rows of unlike lengths. It insists on appending a key and a
        # value, so it gets the query as both, and `bias` hides them.
        attended = attention.add_to(graph, layer, [scaled(query, 2 * layer)] * 3, bias="bias")
        return scaled(attended, 2 * layer + 1)

    def _encoder_attention(self, x: str, at: str) -> str:
        """Blocked attention, which never holds a whole matrix of scores, and takes no bias.

        So each head gets one more channel: a constant in the queries, and the bias in the keys.
        """
        graph, size = self._graph, self._head_size

        def widened(values: Array, extra: float = 0) -> Array:
            return np.insert(values, range(size, len(values) + 1, size), extra, axis=0)

        (q_weight, q_bias), (k_weight, no_bias) = self._parts(at, "q"), self._parts(at, "k")
        query = self._multiply(x, widened(q_weight), widened(q_bias, size**0.5))
        key = self._multiply(x, widened(k_weight), None)
        frame_bias = graph.reshape(graph.op("Gather", "bias", graph.indices(0), axis=2), -1, 1)
        key = graph.op("Add", key, graph.op("Mul", frame_bias, graph.tensor(widened(no_bias, 1))))
        fused: dict[str, Any] = {"domain": FUSED, "num_heads": self._heads, "scale": size**-0.5}
        return graph.op("MultiHeadAttention", query, key, self._project(x, at, "v"), **fused)

    def _encoder_layer(self, x: str, number: int) -> str:
        """The first has the convolutions before it, and the last has the final norm."""
        op, at = self._graph.op, self._layers[number]
        if not number:
            x = self._frames(x)
        normed = self._norm(x, f"{at}.self_attn_layer_norm")
        attended = self._encoder_attention(normed, f"{at}.self_attn")
        x = self._mlp(op("Add", x, self._linear(attended, f"{at}.self_attn.out_proj")), at)
        return self._norm(x, "layer_norm") if at == self._layers[-1] else x

    def _frames(self, x: str) -> str:
        op = self._graph.op
        for name, stride in (("conv1", 1), ("conv2", 2)):
            x = op("Gelu", op("Conv", x, *self._affine(name), pads=[1, 1], strides=[stride]))
        x = op("Gather", op("Transpose", x, perm=[0, 2, 1]), "sources", axis=1)
        table = self._graph.tensor(self._get("embed_positions.weight"))
        return op("Add", x, op("Gather", table, "positions"))

    def _mlp(self, x: str, at: str) -> str:
        wide = self._linear(self._norm(x, f"{at}.final_layer_norm"), f"{at}.fc1")
        return self._graph.op("Add", x, self._linear(self._graph.op("Gelu", wide), f"{at}.fc2"))

    def _project(self, x: str, at: str, parts: str) -> str:
        return self._multiply(x, *self._parts(at, parts))

    def _parts(self, at: str, parts: str) -> tuple[Array, Array]:
        """Some of q, k and v as one fused weight and bias. Keys have no bias."""
        weights = [self._get(f"{at}.{part}_proj.weight") for part in parts]
        none = np.zeros(len(weights[0]), np.float32)
        biases = [none if part == "k" else self._get(f"{at}.{part}_proj.bias") for part in parts]
        return np.concatenate(weights), np.concatenate(biases)

    def _linear(self, x: str, at: str) -> str:
        return self._multiply(x, self._get(f"{at}.weight"), self._get(f"{at}.bias"))

    def _norm(self, x: str, at: str) -> str:
        return self._graph.op("LayerNormalization", x, *self._affine(at))

    def _affine(self, at: str) -> list[str]:
        return [self._graph.tensor(self._get(f"{at}.{kind}")) for kind in ("weight", "bias")]

    def _get(self, name: str) -> Array:
        return self._weights[self._prefix + name]
