"""The scheduler's runner on torch: any causal model that transformers has, on any device."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache, DynamicLayer

from omni_ray.engines.base import MAX_BATCH, DecoderSpec, EngineOptions
from omni_ray.engines.prefix_cache import PrefixCache, common_length
from omni_ray.engines.prompt import Prompt, text_positions
from omni_ray.engines.runner import DeviceRunner
from omni_ray.engines.sampling import Draw
from omni_ray.engines.torch.decoder import DecoderSettings, DeepStack, Hidden, PagedDecoder
from omni_ray.engines.torch.kv_pool import BLOCK, PagedCache, rollback_on_error
from omni_ray.engines.torch.loading import load_causal_lm
from omni_ray.engines.torch.sampling import WARM_UP_DRAWS, sample_batch
from omni_ray.errors import ConfigError, StageFailed
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.device import Placement, as_array
from omni_ray.weights.quantisation import quantise

# Plain attention, and logits that are the head's own output.
PACKABLE = ("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe")


def torch_runner(decoder: DecoderSpec, options: EngineOptions, runtime: Runtime) -> DeviceRunner:
    """Load a decoder, into the fastest runner that its architecture allows."""
    precision = options.precision_on(runtime)
    place = Placement.of(runtime, precision)
    model = load_causal_lm(decoder, place)
    if precision == "int8":
        quantise(model)
    if decoder.build or decoder.config["model_type"] in PACKABLE:
        graphs = options.compiles_on(runtime)
        return PackedRunner(model, decoder, options, place, graphs, runtime.cache_bytes)
    if options.compile:
        raise ConfigError(f"the torch engine compiles only {', '.join(PACKABLE)}")
    return SeparateRunner(model, decoder, options, place)


class _TorchRunner:
    _prefix_cache: PrefixCache[Any]

    def __init__(self, model: Any, decoder: DecoderSpec, options: EngineOptions, place: Placement):
        config = decoder.config.get("text_config") or decoder.config
        positions = config.get("max_position_embeddings") or config.get("n_positions")
        self.context: int = min(options.context, positions or options.context)
        self.vocabulary: int = config["vocab_size"]
        self.prefill_tokens = 2048 if place.on_gpu else 128
        self._model, self._placement = model, place
        trial = torch.zeros(len(WARM_UP_DRAWS), self.vocabulary, device=place.device)
        sample_batch(trial, WARM_UP_DRAWS, place)

    def cached(self, prompt: Prompt) -> int:
        return self._prefix_cache.find(prompt.cache_keys, len(prompt.tokens))[0]

    @torch.inference_mode()
    def sample(self, logits: Mapping[Hashable, Tensor], draws: Sequence[Draw]) -> list[int]:
        return sample_batch(torch.stack(list(logits.values())), draws, self._placement).tolist()


class SeparateRunner(_TorchRunner):
    """A runner for unusual architectures. Requests take turns, on transformers' own KV caches."""

    def __init__(self, model: Any, decoder: DecoderSpec, options: EngineOptions, place: Placement):
        super().__init__(model, decoder, options, place)
        self._caches: dict[Hashable, Any] = {}
        self._stepped: dict[Hashable, Tensor] = {}  # logits from a batch that then failed
        self._prefix_cache = PrefixCache[list[Tensor]](options.prefix_tokens)
        self.kv_tokens, self._reserved = options.kv_budget(self.context), dict[Hashable, int]()
        self.context = min(self.context, self.kv_tokens)

    def reserve(self, key: Hashable, prompt: Prompt, tokens: int) -> bool:
        if sum(self._reserved.values()) - self._reserved.get(key, 0) + tokens > self.kv_tokens:
            return False
        self._reserved[key] = tokens
        return True

    @torch.inference_mode()
    def recall(self, key: Hashable, prompt: Prompt) -> int:
        count, blocks = self._prefix_cache.find(prompt.cache_keys, len(prompt.tokens))
        parts = zip(*(kv for _, kv in blocks), strict=True)
        tensors = [torch.cat(part, dim=2)[:, :, :count] for part in parts]
        layers = zip(tensors[::2], tensors[1::2], strict=True)
        self._caches[key] = DynamicCache(layers) if count else None
        return count

    @torch.inference_mode()
    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Tensor:
        # A pass that fails leaves such a cache half written, so it is put back only afterwards.
        ids, cache = self._placement.tensor([tokens]), self._caches.pop(key, None)
        result = self._model(input_ids=ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
        cache = self._caches[key] = result.past_key_values
        if prompt.tokens and _holds_every_token(cache):
            kv = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
            keys = prompt.cache_keys[: cache.get_seq_length()]
            self._prefix_cache.keep(keys, lambda a, b: [it[:, :, a:b].clone() for it in kv])
        logits: Tensor = result.logits[0, -1]
        return logits

    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Tensor]:
        for key, token in tokens.items():
            if key not in self._caches:
                raise StageFailed("a failed step lost the request's KV cache")
            if key not in self._stepped:
                self._stepped[key] = self.prefill(key, Prompt(()), [token])
        return [self._stepped.pop(key) for key in tokens]

    def release(self, key: Hashable) -> None:
        self._caches.pop(key, None)
        self._stepped.pop(key, None)
        self._reserved.pop(key, None)


def _holds_every_token(cache: Any) -> bool:
    """Whether a prefix can be cut from it. Not so with sliding windows or recurrent state."""
    if type(cache) is not DynamicCache:
        return False
    return all(type(layer) is DynamicLayer and layer.is_initialized for layer in cache.layers)


@dataclass
class _Request:
    cache: PagedCache = field(default_factory=PagedCache)
    keys: Array | None = None  # of its prompt, unless it was prefilled without `reserve`
    prompt_positions: Array = field(default_factory=lambda: np.zeros((3, 0), np.float32))
    states: Tensor | None = None  # at the decoder's `state_layer`, until the prompt is prefilled

    def positions(self, count: int) -> Array:
        """The M-RoPE positions of the next `count` tokens."""
        start, known = self.cache.length, self.prompt_positions.shape[1]
        inside = self.prompt_positions[:, start : start + count]
        following = self.prompt_positions[:, -1].max() + 1 + max(start - known, 0)
        return np.concatenate([inside, text_positions(following, count - inside.shape[1])], axis=1)


class _CachedBlock(NamedTuple):
    kv: Tensor
    states: Tensor | None  # a later turn's talker reads them too


class PackedRunner(_TorchRunner):
    """A batched runner, on a `PagedDecoder`."""

    def __init__(
        self,
        model: Any,
        decoder: DecoderSpec,
        options: EngineOptions,
        place: Placement,
        compiles: bool,
        cache_bytes: int | None = None,
    ):
        super().__init__(model, decoder, options, place)
        max_batch, self._mrope = options.max_batch or MAX_BATCH, decoder.mrope
        settings = DecoderSettings(
            max_batch,
            self.context,
            cache_bytes,
            compiles,
            decoder.mrope,
            decoder.state_layer,
            options.kv_cache_tokens,
        )
        self._decoder = PagedDecoder(model.model, place, settings)
        self._pool, self.context = self._decoder.pool, self._decoder.context
        self.kv_tokens = self._pool.tokens
        self._requests = defaultdict[Hashable, _Request](_Request)
        self._prefix_cache = PrefixCache[_CachedBlock](options.prefix_tokens, BLOCK)

    def reserve(self, key: Hashable, prompt: Prompt, tokens: int) -> bool:
        if key not in self._requests:
            self._requests[key] = self._sharing_prefix(prompt)
        return self._pool.reserve(self._requests[key].cache, tokens)

    def release(self, key: Hashable) -> None:
        if request := self._requests.pop(key, None):
            self._pool.release(request.cache)

    @torch.inference_mode()
    def recall(self, key: Hashable, prompt: Prompt) -> int:
        request = self._requests[key]
        request.prompt_positions = prompt.positions()
        count, blocks = self._prefix_cache.find(prompt.cache_keys, len(prompt.tokens))
        if not count or not self.reserve(key, prompt, count):
            return 0
        unshared = ((start, block.kv) for start, block in blocks if start >= request.cache.length)
        self._pool.write(request.cache, count, unshared)
        if states := [block.states for _, block in blocks if block.states is not None]:
            request.states = torch.cat(states)[:count]
        return count

    @torch.inference_mode()
    def prefill(self, key: Hashable, prompt: Prompt, tokens: Sequence[int]) -> Tensor:
        request = self._requests[key]
        cache, rows, deepstack = request.cache, self._embed(tokens), []
        for where, media in prompt.media_within(cache.length, len(tokens)):
            rows[where], *deeper = self._placement.floats(media).split(rows.shape[1], dim=1)
            deepstack += [(layer, where, addition) for layer, addition in enumerate(deeper)]
        hidden = self._step([request], rows, deepstack)
        if cache.length - len(tokens) < len(prompt.tokens):  # or it is a resumed reply's own
            self._keep(request, prompt, hidden.at_state_layer)
        logits: Tensor = self._model.lm_head(hidden.last[-1:])[0]
        return logits

    @torch.inference_mode()
    def decode(self, tokens: Mapping[Hashable, int]) -> Sequence[Tensor]:
        requests = [self._requests[key] for key in tokens]
        with rollback_on_error([request.cache for request in requests]):
            hidden = self._step(requests, self._embed(list(tokens.values())))
            return list(self._model.lm_head(hidden.last))

    def _sharing_prefix(self, prompt: Prompt) -> _Request:
        """A new request, with the blocks that it has in common with a running one."""
        request = _Request(keys=prompt.cache_keys)
        if self._decoder.window:  # a sliding window frees the first blocks
            return request
        keys = prompt.cache_keys[: self.cached(prompt)]  # the prefix cache has their hidden states
        common = {
            other.cache: min(common_length(keys, other.keys), other.cache.length)
            for other in self._requests.values()
            if other.keys is not None
        }
        if common:
            best = max(common, key=common.__getitem__)
            self._pool.share(request.cache, best, common[best])
        return request

    def _keep(self, request: _Request, prompt: Prompt, states: Tensor | None) -> None:
        """Cache a prompt's latest chunk, so that even a cancelled request's work is not lost."""
        if states is not None:
            earlier = request.states
            request.states = states if earlier is None else torch.cat([earlier, states])
        if not request.cache.first:
            keys = prompt.cache_keys[: request.cache.length]
            self._prefix_cache.keep(keys, partial(self._copy_block, request))
        if request.cache.length < len(prompt.tokens) or request.states is None:
            return
        if prompt.wants_states:
            media = np.flatnonzero(prompt.media_mask())
            prompt.states = np.zeros((len(prompt.tokens), request.states.shape[1]), np.float32)
            prompt.states[media] = as_array(request.states[self._placement.tensor(media)])
        prompt.wants_states, request.states = False, None

    def _copy_block(self, request: _Request, start: int, end: int) -> _CachedBlock:
        states = None if request.states is None else request.states[start:end].clone()
        return _CachedBlock(self._pool.read(request.cache, start, end), states)

    def _embed(self, tokens: Sequence[int]) -> Tensor:
        rows: Tensor = self._model.model.embed_tokens(self._placement.tensor(tokens))
        return rows

    def _step(self, requests: list[_Request], rows: Tensor, deepstack: DeepStack = ()) -> Hidden:
        """Append as many of the rows to each request's cache."""
        count, positions = len(rows) // len(requests), None
        if self._mrope:
            positions = np.concatenate([request.positions(count) for request in requests], axis=1)
        spans = [(request.cache, count) for request in requests]
        return self._decoder.run(spans, rows, positions, deepstack)
