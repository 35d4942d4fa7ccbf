"""The scheduler's `Runner` on torch: any causal model that transformers has, on any device."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from omni_ray.checkpoint import SHARD_INDEX
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.prefix_cache import PrefixCache
from omni_ray.engines.prompt import Prompt, text_positions
from omni_ray.engines.scheduler import Runner
from omni_ray.engines.torch.packed import ATTENTION, SequenceKVCache, run_packed
from omni_ray.engines.torch.static_shape import StaticShapeDecoder
from omni_ray.errors import ConfigError
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.device import Placement, as_array
from omni_ray.weights.modules import load_module
from omni_ray.weights.quantisation import quantise
from omni_ray.weights.safetensors import missing_tensors

# Plain attention, and logits that are the head's own output.
PACKABLE = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")


def torch_runner(decoder: DecoderSpec, options: EngineOptions, runtime: Runtime) -> Runner:
    """Load a decoder, into the fastest runner that its architecture allows."""
    precision, checkpoint = options.precision_on(runtime), decoder.checkpoint
    placement = Placement.of(runtime, precision)
    if decoder.build:
        model = load_module(decoder.build, checkpoint, decoder.names, placement)
    else:
        folder = checkpoint.gather([SHARD_INDEX, *checkpoint.safetensors()])
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=placement.dtype, output_loading_info=True, trust_remote_code=False
        )
        model, report = loaded
        if report["missing_keys"]:
            raise missing_tensors(checkpoint.name, report["missing_keys"])
        model.to(placement.device)
    if precision == "int8":
        quantise(model)
    if decoder.build or decoder.config["model_type"] in PACKABLE:
        return PackedRunner(model, decoder, options, placement, options.compiles_on(runtime))
    if options.compile:
        raise ConfigError(f"the torch engine compiles only {', '.join(PACKABLE)}")
    return SeparateRunner(model, decoder, options, placement)


class _TorchRunner:
    def __init__(self, model: Any, decoder: DecoderSpec, options: EngineOptions, place: Placement):
        config = decoder.config.get("text_config") or decoder.config
        positions = config.get("max_position_embeddings") or config.get("n_positions")
        self.context: int = min(options.context, positions or options.context)
        self.vocabulary: int = config["vocab_size"]
        self.prefill_tokens = 128 if place.device.type == "cpu" else 2048
        self._model, self._decoder, self._placement = model, decoder, place
        self._requests: dict[Hashable, Any] = {}

    def recall(self, key: Hashable, prompt: Prompt) -> int:
        return 0

    def release(self, key: Hashable) -> None:
        self._requests.pop(key, None)


class SeparateRunner(_TorchRunner):
    """An unbatched runner for unusual architectures, on transformers' own KV cache."""

    @torch.inference_mode()
    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Array:
        ids, cache = self._placement.tensor([tokens]), self._requests.get(key)
        result = self._model(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        self._requests[key] = result.past_key_values
        return as_array(result.logits[0, -1])

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        return [self.prefill(key, Prompt(()), [token]) for key, token in tokens.items()]


@dataclass
class _Request:
    prompt_positions: Array
    cache: SequenceKVCache
    states: list[Array] = field(default_factory=list)

    def positions(self, count: int) -> Array:
        """The M-RoPE positions of the next `count` tokens."""
        start, known = self.cache.length, self.prompt_positions.shape[1]
        inside = self.prompt_positions[:, start : start + count]
        following = self.prompt_positions[:, -1].max() + 1 + max(start - known, 0)
        return np.concatenate([inside, text_positions(following, count - inside.shape[1])], axis=1)


class PackedRunner(_TorchRunner):
    """A batched runner: packed prefill, and static-shape decode if it compiles."""

    def __init__(
        self,
        model: Any,
        decoder: DecoderSpec,
        options: EngineOptions,
        place: Placement,
        compiles: bool,
    ):
        super().__init__(model, decoder, options, place)
        self._body = model.model
        self._body.set_attn_implementation(ATTENTION)
        self._static = StaticShapeDecoder(self._body, place, compiles) if compiles else None
        self._prefix_cache = PrefixCache[SequenceKVCache](options.prefix_tokens)

    @torch.inference_mode()
    def recall(self, key: Hashable, prompt: Prompt) -> int:
        count, cached = self._prefix_cache.find(prompt)
        cache = cached.prefix(count) if cached else SequenceKVCache()
        self._requests[key] = _Request(prompt.positions(), cache)
        return count

    @torch.inference_mode()
    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Array:
        request: _Request = self._requests[key]
        rows = self._body.embed_tokens(self._placement.tensor(tokens))
        width = rows.shape[1]
        with ExitStack() as hooks:
            for where, media in prompt.media_within(request.cache.length, len(tokens)):
                rows[where], *deeper = self._placement.floats(media).split(width, dim=1)
                for layer, addition in zip(self._body.layers, deeper, strict=False):
                    hook = partial(_add_to_output, where, addition)
                    hooks.enter_context(layer.register_forward_hook(hook))
            if prompt.wants_states:
                keep = self._body.layers[self._decoder.state_layer].register_forward_pre_hook
                hooks.enter_context(keep(lambda _, x: request.states.append(as_array(x[0][0]))))
            (logits,) = self._step([request], rows[None], None)
        if 0 <= request.cache.length - len(prompt.tokens) < len(tokens):
            self._prefix_cache.keep(prompt, request.cache.prefix)
        if request.states and request.cache.length >= len(prompt.tokens):
            prompt.states = np.concatenate(request.states)[: len(prompt.tokens)]
            prompt.wants_states, request.states = False, []
        return logits

    @torch.inference_mode()
    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Array]:
        rows = self._body.embed_tokens(self._placement.tensor(list(tokens.values())))
        return self._step([self._requests[key] for key in tokens], rows[:, None], self._static)

    def _step(
        self, requests: list[_Request], rows: Tensor, static: StaticShapeDecoder | None
    ) -> list[Array]:
        caches, positions = [request.cache for request in requests], None
        if self._decoder.mrope:
            positions = np.concatenate([r.positions(rows.shape[1]) for r in requests], axis=1)
        if static:
            hidden = static.run(caches, rows, positions)[:, -1]
        else:
            hidden = run_packed(self._body, caches, list(rows), positions)
        return list(as_array(self._model.lm_head(hidden)))


def _add_to_output(where: slice, addition: Tensor, layer: Any, inputs: Any, output: Tensor) -> None:
    output[0, where] += addition
