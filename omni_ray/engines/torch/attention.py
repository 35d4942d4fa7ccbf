"""Paged attention, as the operator `omni_ray::paged_attention`, and its hook into transformers.

Requests go through a decoder packed into one sequence, since every layer but attention treats
tokens one by one. Attention reads each request's own blocks, in place in the KV pool.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention as attention
from transformers import AttentionInterface

from omni_ray.engines.torch.kv_pool import BLOCK, blocks_for

ATTENTION = "omni_ray_packed"
QUERY_BLOCK = 256  # so that memory grows with a prompt's length, and not with its square
# Takes a layer's number, its queries, its new keys and values stacked, the scale, and the window.
Attend = Callable[[int, Tensor, Tensor, float, int | None], Tensor]
# A row of a block table has a sequence's first query, its number of queries, and its number of
# keys, with these among them. Its blocks follow. A row of zeros is padding.
TABLE_HEADER = 3

_OPERATOR = "omni_ray::paged_attention"
torch.library.define(
    _OPERATOR, "(Tensor query, Tensor kv, Tensor table, float scale, int window) -> Tensor"
)


def paged_attention(query: Tensor, kv: Tensor, table: Tensor, scale: float, window: int) -> Tensor:
    """Causal attention of `[tokens, heads, size]` over one layer's pool. A window of 0 is none."""
    result: Tensor = torch.ops.omni_ray.paged_attention(query, kv, table, scale, window)
    return result


def _on_gpu(query: Tensor, kv: Tensor, table: Tensor, scale: float, window: int) -> Tensor:
    from omni_ray.engines.torch.triton_attention import attend  # only a GPU's torch has Triton

    return attend(query, kv, table, scale, window)


def _on_cpu(query: Tensor, kv: Tensor, table: Tensor, scale: float, window: int) -> Tensor:
    result = query.new_zeros(query.shape)
    for row, (start, count, length) in enumerate(table[:, :TABLE_HEADER].tolist()):
        if count:
            blocks = table[row, TABLE_HEADER : TABLE_HEADER + blocks_for(length)].tolist()
            own_kv = _in_order(kv, blocks)[:, :length].transpose(1, 2)
            own_query = query[None, start : start + count].transpose(1, 2)
            attended = causal_attention(own_query, own_kv, scale, window)
            result[start : start + count] = attended[0].transpose(0, 1)
    return result


def _in_order(kv: Tensor, blocks: list[int]) -> Tensor:
    """These blocks of a layer. Only a crowded pool scatters them, and then they are copied."""
    if blocks == list(range(blocks[0], blocks[0] + len(blocks))):
        return kv[:, blocks[0] * BLOCK : (blocks[-1] + 1) * BLOCK]
    return torch.unflatten(kv, 1, (-1, BLOCK))[:, blocks].flatten(1, 2)


def causal_attention(query: Tensor, kv: Tensor, scale: float, window: int | None) -> Tensor:
    """`[1, heads, tokens, size]` attends to `[2, heads, keys, size]`, which ends with its own."""
    if query.shape[2] == 1:
        keys, values = kv[:, :, -(window or 0) :].chunk(2)
        return attention(query, keys, values, scale=scale, enable_gqa=True)
    # With a mask, the kernels that need little memory cannot share keys among heads.
    kv = kv.repeat_interleave(query.shape[1] // kv.shape[1], dim=1)
    outputs, end = [], kv.shape[2] - query.shape[2]
    for block in query.split(QUERY_BLOCK, dim=2):
        start, end = end, end + block.shape[2]
        columns = torch.arange(end, device=query.device)
        mask = columns <= columns[start:, None]
        if window:
            mask &= columns > columns[start:, None] - window
        keys, values = kv[:, :, :end].chunk(2)
        outputs.append(attention(block, keys, values, mask, scale=scale))
    return torch.cat(outputs, dim=2)


def _delegate_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    attend: Attend,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """The attention function that transformers calls. It defers to the forward pass's `attend`."""
    result = attend(module.layer_idx, query, torch.stack([key, value]), scaling, sliding_window)
    return result.transpose(1, 2), None


torch.library.impl(_OPERATOR, "cpu", _on_cpu)
torch.library.impl(_OPERATOR, "cuda", _on_gpu)
AttentionInterface.register(ATTENTION, _delegate_attention)
