"""Checks a `PagedDecoder` on fixed rows: batched against single, and against plain torch."""

from collections.abc import Sequence
from unittest import mock

import torch
from torch import Tensor

from benchmarks.gpu_check.batching import compared
from benchmarks.gpu_check.loads import Figures
from benchmarks.gpu_check.probes import distance
from omni_ray.engines.torch import attention
from omni_ray.engines.torch.decoder import PagedDecoder
from omni_ray.engines.torch.kv_pool import BLOCK, PagedCache

PROMPTS = (5, BLOCK - 1, 2 * BLOCK + 22)  # rows; the second's decode steps enter a new block
DECODE_STEPS = 3


@torch.inference_mode()
def compare_decoder(decoder: PagedDecoder) -> Figures:
    """Call it while its stage is idle. Each figure is a relative error.

    `error` is that of a batch's hidden states. `transformers` is against the model's own forward
    pass. `attention` is that of the GPU's kernel alone, against the CPU's code on the same inputs.
    """
    model, place, random = decoder._model, decoder._place, torch.Generator().manual_seed(0)
    sizes = [(min(n + DECODE_STEPS, decoder.context), model.config.hidden_size) for n in PROMPTS]
    sequences = [
        torch.randn(size, generator=random).to(place.device, place.dtype) for size in sizes
    ]
    alone = [_teacher_forced(decoder, [rows])[0] for rows in sequences]
    found = compared(_teacher_forced(decoder, sequences), alone)
    errors = []

    def checked(query: Tensor, kv: Tensor, table: Tensor, scale: float, window: int) -> Tensor:
        result = attention.paged_attention(query, kv, table, scale, window)
        errors.append(distance(result, attention._on_cpu(query, kv, table, scale, window)))
        return result

    with (
        mock.patch("omni_ray.engines.torch.decoder.paged_attention", checked),
        mock.patch.object(decoder, "_graphed_tokens", 0),
    ):
        _teacher_forced(decoder, sequences)
    model.set_attn_implementation("sdpa")
    try:
        plain = model(inputs_embeds=sequences[-1][None], use_cache=False).last_hidden_state[0]
    finally:
        model.set_attn_implementation(attention.ATTENTION)
    return found | {"transformers": distance(alone[-1], plain), "attention": max(errors)}


def _teacher_forced(decoder: PagedDecoder, sequences: Sequence[Tensor]) -> list[Tensor]:
    """Each sequence's hidden states, from a packed prefill and then decode steps."""
    caches, states = [PagedCache() for _ in sequences], []
    parts = [rows.split([len(rows) - DECODE_STEPS, *[1] * DECODE_STEPS]) for rows in sequences]
    for step in zip(*parts, strict=True):
        counts = [len(rows) for rows in step]
        hidden = decoder.run(list(zip(caches, counts, strict=True)), torch.cat(step)).last
        states.append(hidden.split(counts))
    for cache in caches:
        decoder.pool.release(cache)
    return [torch.cat(own) for own in zip(*states, strict=True)]
