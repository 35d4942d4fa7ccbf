"""The scheduler's `Runner` on ONNX Runtime, for common decoders on the CPU."""

import json
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import transformers

from omni_ray.engines.base import MAX_BATCH, RUNNING_BATCHES, DecoderSpec, EngineOptions
from omni_ray.engines.onnx.cached_graph import CachedGraph
from omni_ray.engines.onnx.decoder_graph import DecoderGraph, Shape
from omni_ray.engines.onnx.graph import GraphBuilder, Inputs
from omni_ray.engines.onnx.kv_cache import STEP
from omni_ray.engines.onnx.packed import PackedAttention
from omni_ray.engines.onnx.shared_kv_cache import CachedKV, SharedKVCache
from omni_ray.engines.onnx.steps import DecoderSession
from omni_ray.engines.prefix_cache import PrefixCache
from omni_ray.engines.prompt import Prompt
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.disk_cache import cached_json
from omni_ray.weights.safetensors import Weights

EMBEDDINGS = "model.embed_tokens.weight"


class OnnxRunner:
    prefill_tokens = 128

    def __init__(self, decoder: DecoderSpec, options: EngineOptions, runtime: Runtime) -> None:
        config = _with_defaults(decoder)
        shape = _shape(config)
        longest = min(options.context, config["max_position_embeddings"])
        self.kv_tokens = options.kv_budget(longest)
        self.context: int = min(longest, self.kv_tokens)
        self.speculates = options.prompt_lookup is not False
        weights = Weights(decoder.checkpoint, decoder.names)
        self._embeddings = weights.sliced(EMBEDDINGS)
        self.vocabulary = weights.shape(EMBEDDINGS)[0]
        self._cache = SharedKVCache(
            2 * shape.layers,
            shape.kv_heads,
            shape.head_size,
            RUNNING_BATCHES * (options.max_batch or MAX_BATCH),
            self.context,
            self.kv_tokens,
        )
        int8 = options.precision != "float32"
        self._attention = attention = PackedAttention("own", self._cache, shape.heads, even=int8)

        def build(graph: GraphBuilder, weights: Weights) -> dict[str, str]:
            frequencies, rope_scale = _rotary(decoder, shape.head_size)
            angles = np.outer(np.arange(self.context + STEP, dtype=np.float32), frequencies)
            layers = DecoderGraph(graph, weights, shape, attention, options.weight_bits)
            return {"logits": layers.logits(angles, rope_scale)}

        key = ["decoder", config, self.context, options.weight_bits, transformers.__version__]
        graph = CachedGraph(decoder.checkpoint, key, int8, build, decoder.names)
        inputs: Inputs = {"embeddings": (np.float32, ["tokens", shape.width])}
        self._session = DecoderSession(graph, [attention], inputs, {}, runtime.threads)
        self._prefix_cache = PrefixCache[CachedKV](options.prefix_tokens)

    def cached(self, prompt: Prompt) -> int:
        return self._prefix_cache.find(prompt.cache_keys, len(prompt.tokens))[0]

    def reserve(self, key: Hashable, prompt: Prompt, tokens: int) -> bool:
        self._row(key, prompt)
        return self._cache.try_reserve(key, tokens)

    def recall(self, key: Hashable, prompt: Prompt) -> int:
        self._row(key, prompt)
        count, blocks = self._prefix_cache.find(prompt.cache_keys, len(prompt.tokens))
        self._cache.fill(key, count, blocks)
        return count

    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Array:
        row, embeddings = self._row(key, prompt), self._embed(tokens)
        start = self._cache.lengths[row]
        for where, media in prompt.media_within(start, len(tokens)):
            embeddings[where] = media
        logits: Array = self._run({key: len(tokens)}, embeddings, [len(tokens) - 1])[0]
        # After each chunk, so that a request that is cancelled leaves its work to the next.
        keys = prompt.cache_keys[: start + len(tokens)]
        self._prefix_cache.keep(keys, partial(self._cache.lend, key))
        return logits

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        return [rows[0] for rows in self.verify({key: [token] for key, token in tokens.items()})]

    def verify(self, tokens: Mapping[Hashable, Sequence[int]]) -> Sequence[Array]:
        counts = {key: len(tokens[key]) for key in sorted(tokens, key=self._cache.row)}
        packed = [token for key in counts for token in tokens[key]]
        logits = self._run(counts, self._embed(packed), range(len(packed)))
        ends = dict(zip(counts, accumulate(counts.values()), strict=True))
        return [logits[ends[key] - counts[key] : ends[key]] for key in tokens]

    def truncate(self, key: Hashable, length: int) -> None:
        self._cache.lengths[self._cache.row(key)] = length

    def release(self, key: Hashable) -> None:
        self._cache.release(key)

    def _row(self, key: Hashable, prompt: Prompt) -> int:
        if key not in self._cache:
            self._cache.add(key, prompt.cache_keys, self.cached(prompt))
        return self._cache.row(key)

    def _run(
        self, counts: Mapping[Hashable, int], embeddings: Array, scored: Sequence[int]
    ) -> Array:
        """Append so many embeddings to each cache, in the rows' order. Returns `scored` logits."""
        span = self._session.span(list(counts))
        fed = [counts.get(key, 0) for key in span]
        inputs = {"embeddings": embeddings, **self._attention.indices(fed, scored)}
        return self._session.run(span[0], fed, inputs)[0]

    def _embed(self, tokens: Sequence[int]) -> Array:
        return np.array([self._embeddings[int(token)] for token in tokens], np.float32)


def _transformers_config(decoder: DecoderSpec) -> Any:
    """This imports torch, which takes seconds, so a start from the cache does without it."""
    from transformers import CONFIG_MAPPING

    return CONFIG_MAPPING[decoder.config["model_type"]].from_dict(dict(decoder.config))


def _with_defaults(decoder: DecoderSpec) -> dict[str, Any]:
    """The decoder's config, with what its config.json leaves out."""
    config: dict[str, Any] = cached_json(
        ["decoder config", repr(decoder.config), transformers.__version__],
        [decoder.checkpoint.path("config.json")],
        lambda: json.loads(_transformers_config(decoder).to_json_string(use_diff=False)),
    )
    return config


def _shape(config: Mapping[str, Any]) -> Shape:
    kind = config["model_type"]
    biased = {"q_proj", "k_proj", "v_proj"} if kind == "qwen2" else set()
    if config.get("attention_bias"):
        biased |= {"q_proj", "k_proj", "v_proj", "o_proj"}
    if config.get("mlp_bias"):
        biased |= {"gate_proj", "up_proj", "down_proj"}
    uses_rope = config["no_rope_layers"] if kind == "smollm3" else ()
    return Shape(
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        kv_heads=config["num_key_value_heads"],
        head_size=config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"],
        epsilon=config["rms_norm_eps"],
        biased=frozenset(biased),
        norms_heads=kind == "qwen3",
        output_head="model.embed_tokens" if config["tie_word_embeddings"] else "lm_head",
        without_rope=frozenset(layer for layer, used in enumerate(uses_rope) if not used),
    )


def _rotary(decoder: DecoderSpec, head_size: int) -> tuple[Array, float]:
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    config = _transformers_config(decoder)
    rope = config.rope_parameters
    if rope["rope_type"] == "default":
        steps = np.arange(0, head_size, 2, dtype=np.float32) / head_size
        return 1 / np.float32(rope["rope_theta"]) ** steps, 1.0
    frequencies, scale = ROPE_INIT_FUNCTIONS[rope["rope_type"]](config)
    return frequencies.numpy(), scale
