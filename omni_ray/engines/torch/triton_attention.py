"""Paged attention on a GPU, for prefill and decode alike. Triton builds it for NVIDIA and ROCm.

Torch's own kernels cannot follow a block table, and FlexAttention needs torch.compile.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from omni_ray.engines.torch.attention import TABLE_HEADER
from omni_ray.engines.torch.kv_pool import BLOCK

NO_WINDOW = 2**30


def attend(query: Tensor, kv: Tensor, table: Tensor, scale: float, window: int) -> Tensor:
    query = query.contiguous()
    result = torch.zeros_like(query)
    (tokens, heads, size), kv_heads = query.shape, kv.shape[2]
    group = heads // kv_heads
    # A tile is the queries of one program; heads that share their keys count as more queries.
    # In float32 there are no matrix units, and a large tile takes a minute to compile.
    tile, stages = (16, 1) if query.dtype == torch.float32 else (64, 2)
    _kernel[triton.cdiv(tokens * group, tile), len(table), kv_heads](
        *(query, kv[0], kv[1], result, table, table.stride(0), scale, window or NO_WINDOW),
        *(kv_heads, group, size, max(triton.next_power_of_2(size), 16), tile, BLOCK, TABLE_HEADER),
        num_stages=stages,
    )
    return result


@triton.jit  # type: ignore[untyped-decorator]
def _kernel(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    results: tl.tensor,
    table: tl.tensor,
    table_width: tl.tensor,
    scale: tl.tensor,
    window: tl.tensor,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK: tl.constexpr,
    HEADER: tl.constexpr,
) -> None:
    """One tile of one sequence's queries, for one KV head, with an online softmax over blocks."""
    tile_start, kv_head = tl.program_id(0) * TILE, tl.program_id(2)
    entry = table + tl.program_id(1) * table_width
    start, count, length = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    if tile_start < count * GROUP:
        rows, channels = tile_start + tl.arange(0, TILE), tl.arange(0, PADDED_SIZE)[None, :]
        tokens = rows // GROUP
        heads = ((start + tokens) * KV_HEADS + kv_head) * GROUP + rows % GROUP
        where = heads[:, None] * SIZE + channels
        is_query = (tokens < count)[:, None] & (channels < SIZE)
        query = tl.load(queries + where, is_query, 0.0)
        past = length - count
        earliest = tl.maximum(past + tile_start // GROUP - window + 1, 0)
        latest = tl.minimum(past + (tile_start + TILE - 1) // GROUP, length - 1)

        best = tl.full([TILE], -1e30, tl.float32)
        total = tl.zeros([TILE], tl.float32)
        mixed = tl.zeros([TILE, PADDED_SIZE], tl.float32)
        for number in range(earliest // BLOCK, latest // BLOCK + 1):
            positions = number * BLOCK + tl.arange(0, BLOCK)
            slots = tl.load(entry + HEADER + number).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
            offsets = (slots[:, None] * KV_HEADS + kv_head) * SIZE + channels
            is_key = (positions < length)[:, None] & (channels < SIZE)
            key, value = (
                tl.load(keys + offsets, is_key, 0.0),
                tl.load(values + offsets, is_key, 0.0),
            )
            scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
            ages = past + tokens[:, None] - positions[None, :]
            scores = tl.where((ages >= 0) & (ages < window), scores, float("-inf"))
            new_best = tl.maximum(best, tl.max(scores, 1))
            weights, fade = tl.exp(scores - new_best[:, None]), tl.exp(best - new_best)
            added = tl.dot(weights.to(value.dtype), value, input_precision="ieee")
            mixed = mixed * fade[:, None] + added
            total = total * fade + tl.sum(weights, 1)
            best = new_best
        tl.store(results + where, (mixed / total[:, None]).to(query.dtype), is_query)
