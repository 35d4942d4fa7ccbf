"""Packed batches: requests of any lengths go through a transformers decoder as one sequence.

Every layer but attention treats tokens one by one, so no padding is needed. Our attention
function gives each request its own KV cache.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as attention
from transformers import AttentionInterface

from omni_ray.payload import Array

ATTENTION = "omni_ray_packed"
QUERY_BLOCK = 256  # so that memory grows with a prompt's length, and not with its square


class SequenceKVCache:
    """One request's KV cache. A forward pass that fails leaves its `length` as it was."""

    def __init__(self) -> None:
        self.length = 0
        self.layers: dict[int, Tensor] = {}

    def prefix(self, length: int) -> "SequenceKVCache":
        copy = SequenceKVCache()
        copy.length = length
        copy.layers = {layer: kv[:, :, :length].clone() for layer, kv in self.layers.items()}
        return copy

    def extended(self, layer: int, new: Tensor) -> Tensor:
        """Append to a layer's KV, and return all of it. Both are `[2, heads, tokens, size]`."""
        end, kv = self.length + new.shape[2], self.layers.get(layer, new[:, :, :0])
        if kv.shape[2] < end:
            larger = new.new_empty(*new.shape[:2], end + max(end // 4, 16), new.shape[3])
            larger[:, :, : self.length] = kv[:, :, : self.length]
            kv = self.layers[layer] = larger
        kv[:, :, self.length : end] = new
        return kv[:, :, :end]


Caches = Sequence[SequenceKVCache]
Spans = Sequence[tuple[SequenceKVCache, int]]  # each cache, and how many rows it gains


@contextmanager
def rollback_on_error(caches: Caches) -> Iterator[None]:
    """Undo a batch's step if any part of it fails, since `Batcher` retries each request alone."""
    lengths = [cache.length for cache in caches]
    try:
        yield
    except Exception:
        for cache, length in zip(caches, lengths, strict=True):
            cache.length = length
        raise


def run_packed(
    model: Any, caches: Caches, rows: Sequence[Tensor], positions: Array | None = None
) -> Tensor:
    """Append each request's rows to its cache. Returns each one's last hidden state."""
    return torch.stack([states[-1] for states in packed_states(model, caches, rows, positions)])


def packed_states(
    model: Any, caches: Caches, rows: Sequence[Tensor], positions: Array | None = None
) -> Sequence[Tensor]:
    """Like `run_packed`, but returns the hidden state of every row."""
    counts, device = [len(part) for part in rows], rows[0].device
    spans = list(zip(caches, counts, strict=True))
    if positions is None:
        positions = np.array([cache.length + n for cache, count in spans for n in range(count)])
    hidden: Tensor = model(
        inputs_embeds=torch.cat(list(rows))[None],
        position_ids=torch.tensor(positions, device=device).unsqueeze(-2),
        use_cache=False,
        attend=partial(_attend, spans),
    ).last_hidden_state
    for cache, count in spans:
        cache.length += count
    return torch.split(hidden[0], counts)


def _attend(
    spans: Spans, layer: int, query: Tensor, new_kv: Tensor, scaling: float, window: int | None
) -> Tensor:
    counts = [count for _, count in spans]
    queries, pairs = query.split(counts, dim=2), new_kv[:, 0].split(counts, dim=2)
    outputs = []
    for (cache, count), own_query, new in zip(spans, queries, pairs, strict=True):
        kv = cache.extended(layer, new)
        if count == 1:
            keys, values = kv[:, :, -(window or 0) :].chunk(2)
            outputs.append(attention(own_query, keys, values, scale=scaling, enable_gqa=True))
            continue
        # With a mask, the kernels that need little memory cannot share keys among heads.
        kv = kv.repeat_interleave(query.shape[1] // new.shape[1], dim=1)
        end = cache.length
        for block in own_query.split(QUERY_BLOCK, dim=2):
            start, end = end, end + block.shape[2]
            columns = torch.arange(end, device=query.device)
            mask = columns <= columns[start:, None]
            if window:
                mask &= columns > columns[start:, None] - window
            keys, values = kv[:, :, :end].chunk(2)
            outputs.append(attention(block, keys, values, mask, scale=scaling))
    return torch.cat(outputs, dim=2)


def _delegate_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    attend: Callable[..., Tensor],
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """The attention function that transformers calls. It defers to the forward pass's `attend`."""
    result = attend(module.layer_idx, query, torch.stack([key, value]), scaling, sliding_window)
    return result.transpose(1, 2), None


AttentionInterface.register(ATTENTION, _delegate_attention)
