"""The flow's encoder: an upsampling Conformer, which turns each code into two rows."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from omni_ray.models.common.speech.flow import Lookahead, convolve, padded_stack
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE
from omni_ray.models.common.speech.solver import SolverCache
from omni_ray.models.minicpm_o.layout import ConformerShape
from omni_ray.runtime.device import upload

TAIL = 100  # frames that attention keeps, beyond as many as the voice has


@dataclass
class FlowCache:
    """A stream's KV and convolution caches. No tensor changes in place, so copies share them."""

    voice_frames: int
    frames: int = 0
    tensors: dict[Hashable, Tensor] = field(default_factory=dict)  # the Conformer's, by module
    solved: tuple[SolverCache, ...] = ()  # the DiT's: newest first, like the makers'

    def copy(self) -> "FlowCache":
        return replace(self, tensors=dict(self.tensors))

    def trimmed(self, kv: Tensor) -> Tensor:
        """Evict the middle of a `[..., time, size]` KV cache, keeping the voice and the tail."""
        if kv.shape[-2] <= self.voice_frames + TAIL:
            return kv.clone()  # a view would keep its whole batch alive
        return torch.cat([kv[..., : self.voice_frames, :], kv[..., -TAIL:, :]], dim=-2)

    def add_solved(self, newest: SolverCache) -> None:
        """Evict from the DiT's caches as `trimmed` would from their concatenation."""
        caches, kept, start = (newest, *self.solved), [], 0
        total = sum(cache.frames for cache in caches)
        spans = (0, self.voice_frames), (max(total - TAIL, self.voice_frames), total)
        for cache in caches:
            for low, high in spans if total > self.voice_frames + TAIL else [(0, total)]:
                low, high = max(low - start, 0), min(high - start, cache.frames)
                if low < high:
                    kept.append(cache.part(low, high - low))
            start += cache.frames
        self.solved = tuple(kept)


class RelativePositions(NamedTuple):
    """What the layers of one pass share."""

    sinusoids: Tensor  # `[distances, width]`
    apart: Tensor  # `[queries, keys]`: indexes those
    mask: Tensor  # added to the scores, to hide padding


class RelativeAttention(nn.Module):
    """Self-attention with Transformer-XL's relative positions."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.linear_q, self.linear_k, self.linear_v, self.linear_out = (
            nn.Linear(width, width) for _ in range(4)
        )
        self.linear_pos = nn.Linear(width, width, bias=False)
        self.pos_bias_u, self.pos_bias_v = (
            nn.Parameter(torch.empty(heads, width // heads)) for _ in range(2)
        )

    def forward(self, x: Tensor, kv: Tensor, positions: RelativePositions) -> Tensor:
        """`kv` is `[2, rows, heads, keys, size]`. The keys and values of `x` go at its end."""
        heads, size = self.pos_bias_u.shape

        def split(rows: Tensor) -> Tensor:
            return rows.view(*rows.shape[:-1], heads, size).transpose(-3, -2)

        keys, values = kv
        keys[:, :, -x.shape[1] :] = split(self.linear_k(x))
        values[:, :, -x.shape[1] :] = split(self.linear_v(x))
        query, pos = split(self.linear_q(x)), split(self.linear_pos(positions.sinusoids))
        by_distance = (query + self.pos_bias_v[:, None]) @ pos.mT
        scores = (query + self.pos_bias_u[:, None]) @ keys.mT
        scores += by_distance.gather(3, positions.apart.expand_as(scores))
        mixed = positions.mask.add(scores, alpha=size**-0.5).softmax(dim=3) @ values
        result: Tensor = self.linear_out(mixed.transpose(1, 2).flatten(2))
        return result


class ConformerLayer(nn.Module):
    """Attention and a feed-forward layer, with no convolution module."""

    def __init__(self, shape: ConformerShape) -> None:
        super().__init__()
        width, inner = shape.output_size, shape.linear_units
        self.self_attn = RelativeAttention(width, shape.attention_heads)
        self.feed_forward = nn.ModuleDict(
            {"w_1": nn.Linear(width, inner), "w_2": nn.Linear(inner, width)}
        )
        self.norm_mha, self.norm_ff = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)

    def forward(self, x: Tensor, kv: Tensor, positions: RelativePositions) -> Tensor:
        x = x + self.self_attn(self.norm_mha(x), kv, positions)
        result: Tensor = x + self.feed_forward["w_2"](
            silu(self.feed_forward["w_1"](self.norm_ff(x)))
        )
        return result


class Conformer(nn.Module):
    """Layers at the codes' rate, an upsampling, and layers at the frames' rate."""

    def __init__(self, n_in: int, shape: ConformerShape) -> None:
        super().__init__()
        width = self.width = shape.output_size
        self.heads = shape.attention_heads
        self.embed, self.up_embed = (
            nn.ModuleDict({"out": nn.Sequential(nn.Linear(n_in, width), nn.LayerNorm(width))})
            for _ in range(2)
        )
        self.pre_lookahead_layer = Lookahead(width, width)
        self.encoders = nn.ModuleList(ConformerLayer(shape) for _ in range(shape.num_blocks))
        self.up_layer = nn.ModuleDict({"conv": nn.Conv1d(width, width, 2 * FRAMES_PER_CODE + 1)})
        self.up_encoders = nn.ModuleList(ConformerLayer(shape) for _ in range(shape.num_up_blocks))
        self.after_norm = nn.LayerNorm(width)

    def forward(
        self, xs: Sequence[Tensor], caches: Sequence[FlowCache], lasts: Sequence[bool]
    ) -> list[Tensor]:
        """Each stream's rows for its `[codes, width]`. The caches are updated."""
        scale, ahead, up = math.sqrt(self.width), self.pre_lookahead_layer, self.up_layer["conv"]
        rows = []
        for x, cache, last in zip(xs, caches, lasts, strict=True):
            x, tail = ahead(scale * self.embed["out"](x), last, cache.tensors.get(ahead))
            cache.tensors[ahead] = tail
            rows.append(x)
        encoded, rows = self._attend(self.encoders, rows, caches), []
        for (x, kv), cache in zip(encoded, caches, strict=True):
            # The makers store these twice over, beside the frames', and trim both alike.
            twice = cache.trimmed(torch.cat([kv] * FRAMES_PER_CODE, dim=3))
            cache.tensors[self.encoders] = twice[
                ..., : twice.shape[3] // FRAMES_PER_CODE, :
            ].clone()
            reach = 2 * FRAMES_PER_CODE
            past = cache.tensors[up] if up in cache.tensors else x.new_zeros(reach, self.width)
            x = torch.cat([past, x[:, None].expand(-1, FRAMES_PER_CODE, -1).flatten(0, 1)])
            cache.tensors[up] = x[-reach:]
            rows.append(scale * self.up_embed["out"](convolve(up, x)))
        encoded = self._attend(self.up_encoders, rows, caches)
        for (_, kv), cache in zip(encoded, caches, strict=True):
            cache.tensors[self.up_encoders] = cache.trimmed(kv)
        return [self.after_norm(x) for x, _ in encoded]

    def _attend(
        self, layers: nn.ModuleList, rows: list[Tensor], caches: Sequence[FlowCache]
    ) -> list[tuple[Tensor, Tensor]]:
        """Run a batch through `layers`. Gives each stream's output, and its past and new KV.

        Pasts are padded before and new rows after, so that distances are alike in every stream.
        """
        pasts = [cache.tensors.get(layers) for cache in caches]
        sizes = [0 if past is None else past.shape[3] for past in pasts]
        before, count = max(sizes), max(map(len, rows))
        spans = [(before - size, before + len(new)) for size, new in zip(sizes, rows, strict=True)]
        x, head_size = padded_stack(rows, len(rows), count), self.width // self.heads
        kv = x.new_zeros(len(layers), 2, len(rows), self.heads, before + count, head_size)
        for row, past in enumerate(pasts):
            if past is not None:
                kv[:, :, row, :, spans[row][0] : before] = past
        positions = self._positions(upload(torch.tensor(spans), x.device), before, count)
        for layer, layer_kv in zip(layers, kv, strict=True):
            x = layer(x, layer_kv, positions)
        return [
            (x[row, : high - before], kv[:, :, row, :, low:high])
            for row, (low, high) in enumerate(spans)
        ]

    def _positions(self, spans: Tensor, before: int, count: int) -> RelativePositions:
        device = spans.device
        keys = torch.arange(before + count, device=device)
        distances = torch.arange(1 - count, len(keys), device=device)
        inv_freq = 10_000 ** -(torch.arange(0, self.width, 2, device=device) / self.width)
        angles = distances[:, None] * inv_freq
        padding = (keys < spans[:, :1]) | (keys >= spans[:, 1:])
        mask = torch.zeros_like(padding, dtype=angles.dtype).masked_fill_(padding, -math.inf)
        return RelativePositions(
            torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1),
            keys[before:, None] - keys + count - 1,
            mask[:, None, None],
        )
