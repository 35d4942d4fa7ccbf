"""The released torch engine's names that have no successor. Nothing in omni-ray uses them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from omni_ray.engines.sampling import sample_index, softmax, top_k_top_p
from omni_ray.engines.torch.attention import ATTENTION, causal_attention
from omni_ray.engines.torch.growing_cache import SequenceKVCache
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement

FIRST_POOL, SHORTEST_SPAN = 1024, 32
Caches = Sequence[SequenceKVCache]


def run_packed(
    model: Any, caches: Caches, rows: Sequence[Tensor], positions: Array | None = None
) -> Tensor:
    return torch.stack([states[-1] for states in packed_states(model, caches, rows, positions)])


def packed_states(
    model: Any, caches: Caches, rows: Sequence[Tensor], positions: Array | None = None
) -> Sequence[Tensor]:
    counts = [len(part) for part in rows]
    spans = list(zip(caches, counts, strict=True))

    def attend(layer: int, query: Tensor, new: Tensor, scale: float, window: int | None) -> Tensor:
        parts = zip(caches, query.split(counts, 2), new[:, 0].split(counts, 2), strict=True)
        outputs = [causal_attention(q, c.extended(layer, kv), scale, window) for c, q, kv in parts]
        return torch.cat(outputs, dim=2)

    if positions is None:
        positions = np.array([cache.length + n for cache, count in spans for n in range(count)])
    hidden = model(
        inputs_embeds=torch.cat(list(rows))[None],
        position_ids=torch.tensor(positions, device=rows[0].device).unsqueeze(-2),
        use_cache=False,
        attend=attend,
    ).last_hidden_state
    for cache, count in spans:
        cache.length += count
    return torch.split(hidden[0], counts)


class FixedSteps:
    def __init__(self, model: Any, place: Placement, compiles: bool) -> None:
        model.set_attn_implementation(ATTENTION)
        self._model = model

    def run(self, caches: Caches, rows: Tensor, positions: Array | None = None) -> Tensor:
        return torch.stack(list(packed_states(self._model, caches, list(rows), positions)))


def compiled(function: Callable[..., Tensor], place: Placement) -> Callable[..., Tensor]:
    mode = "reduce-overhead" if place.device.type == "cuda" else None
    graph = torch.compile(function, mode=mode, fullgraph=True, dynamic=False)
    return lambda *arguments: graph(*arguments).clone()


def draw_cosyvoice3(
    logits: Array, recent: Sequence[int], rule: Any, random: np.random.Generator
) -> int:
    code = sample_index(top_k_top_p(softmax(logits), rule.top_p, rule.top_k), random)
    if recent[-rule.win_size :].count(code) < rule.win_size * rule.tau_r:
        return code
    return sample_index(softmax(np.where(np.arange(len(logits)) == code, -np.inf, logits)), random)


def draw_minicpm_o(
    logits: Array,
    recent: Sequence[int],
    temperature: float,
    trimmed: bool,
    random: np.random.Generator,
) -> int:
    penalty = 1.05 ** np.bincount(np.array(recent[-16:], int), minlength=len(logits))
    logits = np.where(logits < 0, logits * penalty, logits / penalty)
    if not temperature:
        return int(logits.argmax())
    weights = softmax(logits / temperature)
    return sample_index(top_k_top_p(weights, 0.85, 25, 3) if trimmed else weights, random)
