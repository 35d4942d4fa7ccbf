"""The forward pass of every torch LM: a packed batch over a paged KV pool, as CUDA graphs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from omni_ray.engines.torch import tuning
from omni_ray.engines.torch.attention import ATTENTION, TABLE_HEADER, paged_attention
from omni_ray.engines.torch.kv_pool import BLOCK, KVPool, KVShape, PagedCache, blocks_for
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement
from omni_ray.runtime.graphs import GraphedStep, Outputs, bucket, buckets

UNPLANNED_POOL_BYTES = 2 * 2**30  # or one context, if that is more
Spans = Sequence[tuple[PagedCache, int]]  # each cache of a step, and how many rows it gains
DeepStack = Sequence[tuple[int, slice, Tensor]]  # a layer, some rows, and what to add to its output


@dataclass(frozen=True)
class DecoderSettings:
    max_batch: int  # sequences in a step
    context: int  # the most tokens that one of them keeps
    cache_bytes: int | None = None  # the KV pool's budget
    graphs: bool = False
    mrope: bool = False  # positions have three axes
    state_layer: int | None = None  # also return this layer's input
    cache_tokens: int | None = None  # the pool's size instead, within a planned budget


class Hidden(NamedTuple):
    """The hidden states of a step's rows."""

    last: Tensor
    at_state_layer: Tensor | None = None


class PagedDecoder:
    """Runs a transformers decoder, such as `LlamaModel`, on caches in its own `pool`.

    A step may mix prefill and decode. With graphs, its rows are padded to a power of two, and
    each of those sizes is captured here, at start.
    """

    def __init__(self, model: Any, place: Placement, settings: DecoderSettings) -> None:
        model.set_attn_implementation(ATTENTION)
        if place.on_gpu:
            tuning.fuse_norms(model)
        self._model, self._place, self._settings = model, place, settings
        shape = _kv_shape(model)
        self.window = shape.window
        self.pool = KVPool(shape, _pool_tokens(shape, place, settings), place)
        self.context = min(settings.context, self.pool.tokens)
        self._graphed_tokens = tuning.graphed_tokens(model, place) if settings.graphs else 0
        self._copies_experts = tuning.copies_experts(model, place)
        self._graphed = GraphedStep(self._forward_graphed, place.device)
        for tokens in buckets(self._graphed_tokens) if self._graphed_tokens else ():
            rows = torch.zeros(0, model.config.hidden_size, dtype=place.dtype, device=place.device)
            self._graphed.capture(*self._inputs([], rows, None, tokens))

    def run(
        self,
        spans: Spans,
        rows: Tensor,
        positions: Array | None = None,
        deepstack: DeepStack = (),
    ) -> Hidden:
        """Append the packed `[tokens, width]` rows to their caches, and return their states.

        `positions` are M-RoPE's `[3, tokens]`. To wait for a full pool, `reserve` beforehand.
        """
        count = len(rows)
        if not all(self.pool.reserve(cache, cache.length + added) for cache, added in spans):
            raise MemoryError("the KV pool is full")
        if count <= self._graphed_tokens and not deepstack:
            outputs = self._graphed(*self._inputs(spans, rows, positions, bucket(count)))
        else:
            with self._adding(deepstack):
                outputs = self._forward(*self._inputs(spans, rows, positions, count))
        for cache, added in spans:
            cache.length += added
        return Hidden(*(output[:count] for output in outputs))

    def _inputs(self, spans: Spans, rows: Tensor, positions: Array | None, tokens: int) -> Outputs:
        """The arguments of `_forward`, padded to so many tokens. Only that decides their shapes."""
        width = TABLE_HEADER + blocks_for(self.context)
        table = np.zeros((min(tokens, self._settings.max_batch), width), np.int32)
        slots = np.zeros(tokens, np.int64)
        padded = np.zeros((3, tokens) if self._settings.mrope else tokens, np.float32)
        start = 0
        for row, (cache, count) in enumerate(spans):
            end = cache.length + count
            blocks = cache.blocks[: blocks_for(end - cache.first)]
            table[row, : TABLE_HEADER + len(blocks)] = start, count, end - cache.first, *blocks
            slots[start : start + count] = cache.slots(cache.length, end)
            padded[..., start : start + count] = np.arange(cache.length, end)
            start += count
        if positions is not None:
            padded[:, :start] = positions
        return pad(rows, (0, 0, 0, tokens - start)), *map(
            self._place.tensor, (padded, slots, table)
        )

    def _forward(self, rows: Tensor, positions: Tensor, slots: Tensor, table: Tensor) -> Outputs:
        def attend(
            layer: int, query: Tensor, new_kv: Tensor, scale: float, window: int | None
        ) -> Tensor:
            kv = self.pool.kv[layer]
            kv.index_copy_(1, slots, new_kv[:, 0].transpose(1, 2))
            mixed = paged_attention(query[0].transpose(0, 1), kv, table, scale, window or 0)
            return mixed.transpose(0, 1)[None]

        states: list[Tensor] = []
        with ExitStack() as hooks:
            if (number := self._settings.state_layer) is not None:
                before = self._model.layers[number].register_forward_pre_hook
                hooks.enter_context(before(lambda _, inputs: states.append(inputs[0][0])))
            last = self._model(
                inputs_embeds=rows[None],
                position_ids=positions.unsqueeze(-2),
                use_cache=False,
                attend=attend,
            ).last_hidden_state
        return last[0], *states

    def _forward_graphed(self, *inputs: Tensor) -> Outputs:
        config = self._model.config
        usual = config._experts_implementation
        config._experts_implementation = "batched_mm" if self._copies_experts else usual
        try:
            return self._forward(*inputs)
        finally:
            config._experts_implementation = usual

    @contextmanager
    def _adding(self, deepstack: DeepStack) -> Iterator[None]:
        with ExitStack() as hooks:
            for layer, where, addition in deepstack:
                hook = partial(_add_to_output, where, addition)
                hooks.enter_context(self._model.layers[layer].register_forward_hook(hook))
            yield


def _add_to_output(where: slice, addition: Tensor, layer: Any, inputs: Any, output: Tensor) -> None:
    output[0, where] += addition


def _kv_shape(model: Any) -> KVShape:
    for_all = getattr(model.config, "sliding_window", None)  # as in Mistral
    windows = [getattr(layer.self_attn, "sliding_window", for_all) or 0 for layer in model.layers]
    head_size = model.layers[0].self_attn.head_dim
    window = max(windows) if all(windows) else None
    return KVShape(len(model.layers), model.config.num_key_value_heads, head_size, window)


def _pool_tokens(shape: KVShape, place: Placement, settings: DecoderSettings) -> int:
    """As many as the budget holds, in whole blocks, but no more than could ever be used."""
    token_bytes = shape.token_bytes(place.dtype)
    if settings.cache_bytes is None:
        tokens = settings.cache_tokens or max(UNPLANNED_POOL_BYTES // token_bytes, settings.context)
    else:
        tokens = max(settings.cache_bytes // token_bytes // BLOCK, 1) * BLOCK
        tokens = min(tokens, settings.cache_tokens or tokens)
    # Streams that wait for input hold their caches too, so there may be more than a batch.
    return min(tokens, 4 * settings.max_batch * settings.context)
