"""Static-shape decode steps over a KV pool, for torch.compile and CUDA graph capture.

A CUDA graph needs fixed addresses, which a KV cache for each request would not have. With one
pool, only small tables of slots change from step to step.
"""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from omni_ray.engines.torch.packed import ATTENTION, Caches, SequenceKVCache
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement

FIRST_POOL = 1024  # slots; it doubles when it is full
SHORTEST_SPAN = 32
Forward = Callable[..., Tensor]


def compiled(function: Forward, place: Placement) -> Forward:
    """Compile as one graph, or raise. Sizes are static unless a caller marks them dynamic."""
    mode = "reduce-overhead" if place.device.type == "cuda" else None
    options: dict[str, Any] = {"fullgraph": True, "dynamic": False, "isolate_recompiles": True}
    graph = torch.compile(function, mode=mode, **options)
    return lambda *arguments: graph(*arguments).clone()  # the next replay overwrites the result


@dataclass
class _PoolSlots:
    first: int = 0  # the position of the first; a sliding window lets go of earlier ones
    numbers: list[int] = field(default_factory=list)


class StaticShapeDecoder:
    """Runs a transformers decoder on the pool. If it compiles, sizes round up to powers of two."""

    def __init__(self, model: Any, place: Placement, compiles: bool) -> None:
        model.set_attn_implementation(ATTENTION)
        self._model, self._placement, self._compiles = model, place, compiles
        config, attention = model.config, model.layers[0].self_attn
        windows = [getattr(layer.self_attn, "sliding_window", None) for layer in model.layers]
        self._window: int | None = max(windows) if all(windows) else None  # type: ignore[type-var]
        empty = torch.zeros(2, 1, config.num_key_value_heads, attention.head_dim)
        self._pool = [empty.to(place.device, place.dtype) for _ in model.layers]
        self._free: list[int] = []  # slot 0 takes the padding's writes
        self._slots = weakref.WeakKeyDictionary[SequenceKVCache, _PoolSlots]()
        self._step: Forward = compiled(self._forward, place) if compiles else self._forward

    def run(self, caches: Caches, rows: Tensor, positions: Array | None = None) -> Tensor:
        """Append `[requests, tokens, width]`, and return their hidden states.

        `positions` is `[3, requests]`, for one token each. A cache moves into the pool for good.
        """
        batch, count = rows.shape[:2]
        slots = [self._reserve(cache, count) for cache in caches]
        lengths = np.array([c.length - own.first for c, own in zip(caches, slots, strict=True)])
        padding = 0 if batch == 1 and count > 1 else self._bucket(batch, 2) - batch
        tokens = self._bucket(count, 1)
        span = self._bucket(lengths.max() + tokens, SHORTEST_SPAN)
        table = np.zeros((batch + padding, span), np.int64)
        for row, own in enumerate(slots):
            table[row, : lengths[row] + count] = own.numbers[: lengths[row] + count]
        starts = np.array([cache.length for cache in caches]) if positions is None else positions
        starts = np.pad(starts, [(0, 0)] * (starts.ndim - 1) + [(0, padding)])[..., None]
        indices = starts + np.arange(tokens), np.pad(lengths, (0, padding)), table
        padded = pad(rows, (0, 0, 0, tokens - count, 0, padding)).contiguous()
        inputs = [padded, *map(self._placement.tensor, indices)]
        hidden = self._run_compiled(*inputs) if self._compiles else self._step(*inputs, self._pool)
        for cache in caches:
            cache.length += count
        return hidden[:batch, :count]

    def _bucket(self, size: int, least: int) -> int:
        return max(least, 1 << int(size - 1).bit_length()) if self._compiles else int(size)

    def _run_compiled(self, *inputs: Tensor) -> Tensor:
        """Run the compiled step. One compilation serves every size, each with its CUDA graph."""
        for tensor, dimensions in zip(inputs, [(0, 1), (-2, -1), (0,), (0, 1)], strict=True):
            for dimension in (d % tensor.ndim for d in dimensions if tensor.shape[d] > 1):
                torch._dynamo.maybe_mark_dynamic(tensor, dimension)
        # The default loop over experts depends on the data. `batched_mm` suits only a few tokens.
        config = self._model.config
        default, config._experts_implementation = config._experts_implementation, "batched_mm"
        try:
            return self._step(*inputs, self._pool)
        finally:
            config._experts_implementation = default

    def _forward(
        self, rows: Tensor, positions: Tensor, lengths: Tensor, table: Tensor, pool: list[Tensor]
    ) -> Tensor:
        columns = lengths[:, None] + torch.arange(rows.shape[1], device=rows.device)
        written = table.gather(1, columns)
        ages = columns[:, None, :, None] - torch.arange(table.shape[1], device=rows.device)

        def attend(
            layer: int, query: Tensor, new: Tensor, scale: float, window: int | None
        ) -> Tensor:
            pool[layer][:, written] = new.transpose(2, 3)
            keys, values = pool[layer][:, table].transpose(2, 3)
            # Heads that share their keys go in as more queries, so the keys are not repeated.
            sharing = query.shape[1] // keys.shape[1]
            mask = ((ages >= 0) & (ages < window) if window else ages >= 0).repeat(1, 1, sharing, 1)
            grouped = query.unflatten(1, (-1, sharing)).flatten(2, 3)
            result = scaled_dot_product_attention(grouped, keys, values, mask, scale=scale)
            return result.reshape(query.shape)

        hidden: Tensor = self._model(
            inputs_embeds=rows, position_ids=positions, use_cache=False, attend=attend
        ).last_hidden_state
        return hidden

    def _reserve(self, cache: SequenceKVCache, count: int) -> _PoolSlots:
        if (own := self._slots.get(cache)) is None:
            own = _PoolSlots(0, self._allocate(cache.length))
            weakref.finalize(cache, self._free.extend, own.numbers)
            for layer, kv in cache.layers.items():
                self._pool[layer][:, own.numbers] = kv[:, :, : cache.length].transpose(1, 2)
            self._slots[cache] = own
            cache.layers.clear()
        if self._window and (stale := cache.length - self._window - own.first) > 0:
            self._free.extend(own.numbers[:stale])
            del own.numbers[:stale]
            own.first += stale
        own.numbers.extend(self._allocate(cache.length + count - own.first - len(own.numbers)))
        return own

    def _allocate(self, count: int) -> list[int]:
        while len(self._free) < count:
            size = self._pool[0].shape[1]
            larger = max(2 * size, FIRST_POOL)
            for layer, kv in enumerate(self._pool):
                self._pool[layer] = grown = pad(kv, (0, 0, 0, 0, 0, larger - size))
                torch._dynamo.maybe_mark_dynamic(grown, 1)
                torch._dynamo.mark_static_address(grown, guard=False)  # or each replay copies it
            self._free.extend(range(size, larger))
        return [self._free.pop() for _ in range(count)]
