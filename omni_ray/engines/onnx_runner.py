"""The CPU engine: a whole step for the whole batch is one ONNX Runtime call."""

import tempfile
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from transformers import CONFIG_MAPPING
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from omni_ray.engines.base import Decoder, EngineOptions
from omni_ray.engines.decoder_graph import DecoderGraph, Shape
from omni_ray.engines.kv_cache import STEP, KVCache
from omni_ray.engines.onnx_session import open_session
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.weights import Weights
from omni_ray.payload import Array
from omni_ray.stages import Runtime


class OnnxRunner:
    prefill_tokens = 128

    def __init__(self, decoder: Decoder, options: EngineOptions, runtime: Runtime) -> None:
        config: Any = CONFIG_MAPPING[decoder.config["model_type"]].from_dict(dict(decoder.config))
        shape = _shape(config)
        weights = Weights(decoder.checkpoint, decoder.names)
        self.context: int = min(options.context, config.max_position_embeddings)
        self._embeddings = weights.stored("model.embed_tokens.weight")
        self.vocabulary = len(self._embeddings)
        frequencies, rope_scale = _rotary(config, shape.head_size)
        angles = np.outer(np.arange(self.context + STEP, dtype=np.float32), frequencies)
        with tempfile.TemporaryDirectory(prefix="omni-ray-") as folder:
            with Path(folder, "weights").open("wb") as data:
                graph = DecoderGraph(weights, shape, options.precision != "float32", data)
                model = graph.build(angles, rope_scale)
            path = Path(folder, "decoder.onnx")
            path.write_bytes(model.SerializeToString())
            self._session = open_session(str(path), runtime.threads)
        self._cache = KVCache(2 * shape.layers, shape.kv_heads, shape.head_size)
        self._bound: tuple[object, ort.IOBinding] | None = None

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Array:
        row, embeddings = self._cache.row(key), self._embed([tokens])
        for where, media in prompt.media_within(self._cache.lengths[row], len(tokens)):
            embeddings[0, where] = media
        logits: Array = self._run(row, embeddings, [len(tokens)])[0]
        return logits

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        rows = [self._cache.row(key) for key in tokens]
        first = min(rows)
        # A row in between, whose prompt is still being read, idles through the step.
        span = self._cache.keys[first : max(rows) + 1]
        fed = [int(key in tokens) for key in span]
        logits = self._run(first, self._embed([[tokens.get(key, 0)] for key in span]), fed)
        return [logits[row - first] for row in rows]

    def release(self, key: Hashable) -> None:
        self._cache.release(key)

    def _embed(self, tokens: Sequence[Sequence[int]]) -> Array:
        embeddings: Array = self._embeddings[np.array(tokens)].astype(np.float32)
        return embeddings

    def _run(self, first: int, embeddings: Array, fed: list[int]) -> Array:
        rows = slice(first, first + len(fed))
        before = np.array(self._cache.lengths[rows], np.int32)
        after = before + np.array(fed, np.int32)
        longest = int(before.max()) + embeddings.shape[1]
        self._cache.reserve(longest)
        inputs = {
            "embeddings": embeddings,
            "last": after - 1,
            "fed": after - before,
            "longest": np.array(longest, np.int32),
        }
        logits = np.empty((len(fed), self.vocabulary), np.float32)
        binding = self._bind_cache(rows)
        for name, value in inputs.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._session.run_with_iobinding(binding)
        self._cache.lengths[rows] = after.tolist()
        return logits

    def _bind_cache(self, rows: slice) -> ort.IOBinding:
        """Past and present are the same memory, so attention appends in place."""
        views = self._cache.block[:, rows]
        place = (views.ctypes.data, views.shape, views.strides)
        if self._bound is None or self._bound[0] != place:
            binding = self._session.io_binding()
            for n, view in enumerate(views):
                memory = ("cpu", 0, np.float32, view.shape, view.ctypes.data)
                binding.bind_input(f"past.{n}", *memory)
                binding.bind_output(f"present.{n}", *memory)
            self._bound = place, binding
        return self._bound[1]


def _shape(config: Any) -> Shape:
    values = config.to_dict()
    biased = {"q_proj", "k_proj", "v_proj"} if config.model_type == "qwen2" else set()
    if values.get("attention_bias"):
        biased |= {"q_proj", "k_proj", "v_proj", "o_proj"}
    if values.get("mlp_bias"):
        biased |= {"gate_proj", "up_proj", "down_proj"}
    return Shape(
        layers=config.num_hidden_layers,
        width=config.hidden_size,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_size=values.get("head_dim") or config.hidden_size // config.num_attention_heads,
        epsilon=config.rms_norm_eps,
        biased=frozenset(biased),
        norms_heads=config.model_type == "qwen3",
        output_head="model.embed_tokens" if config.tie_word_embeddings else "lm_head",
    )


def _rotary(config: Any, head_size: int) -> tuple[Array, float]:
    rope = config.rope_parameters
    if rope["rope_type"] == "default":
        steps = np.arange(0, head_size, 2, dtype=np.float32) / head_size
        return 1 / np.float32(rope["rope_theta"]) ** steps, 1.0
    frequencies, scale = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    return frequencies.numpy(), scale
