"""The flow's encoder: an upsampling Conformer, which turns each code into two rows."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from omni_ray.models.common.speech.flow import Lookahead
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE
from omni_ray.models.minicpm_o.layout import ConformerShape

TAIL = 100  # frames that attention keeps, beyond as many as the voice has


@dataclass
class FlowCache:
    """A stream's KV and convolution caches. No tensor changes in place, so copies share them."""

    voice_frames: int
    frames: int = 0
    tensors: dict[Hashable, Tensor] = field(default_factory=dict)

    def copy(self) -> "FlowCache":
        return FlowCache(self.voice_frames, self.frames, dict(self.tensors))

    def trimmed(self, kv: Tensor) -> Tensor:
        """Evict the middle of a `[..., time, size]` KV cache, keeping the voice and the tail."""
        if kv.shape[-2] <= self.voice_frames + TAIL:
            return kv
        return torch.cat([kv[..., : self.voice_frames, :], kv[..., -TAIL:, :]], dim=-2)

    def convolved(self, key: Hashable, conv: nn.Module, x: Tensor) -> Tensor:
        """Apply a causal convolution to `[..., time, width]`, with its cached left context."""
        assert isinstance(conv, nn.Conv1d)
        reach, x = conv.kernel_size[0] - 1, x.mT
        x = torch.cat([self.tensors[key], x], dim=-1) if key in self.tensors else pad(x, (reach, 0))
        self.tensors[key] = x[..., -reach:].clone()
        result: Tensor = conv(x).mT
        return result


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

    def forward(self, x: Tensor, past_kv: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the output, and the KV cache with these rows added."""
        heads, size = self.pos_bias_u.shape

        def split(rows: Tensor) -> Tensor:
            return rows.view(-1, heads, size).transpose(0, 1)

        kv = torch.stack([split(self.linear_k(x)), split(self.linear_v(x))])
        kv = kv if past_kv is None else torch.cat([past_kv, kv], dim=2)
        keys, values = kv
        query, count = split(self.linear_q(x)), len(x)
        positions = torch.arange(keys.shape[1], device=x.device)
        distances = torch.arange(1 - count, len(positions), device=x.device)
        inv_freq = 10_000 ** -(torch.arange(0, x.shape[1], 2, device=x.device) / x.shape[1])
        angles = distances[:, None] * inv_freq
        pos = split(self.linear_pos(torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)))
        by_distance = (query + self.pos_bias_v[:, None]) @ pos.mT
        apart = (positions[-count:, None] - positions + count - 1).expand(heads, -1, -1)
        scores = (query + self.pos_bias_u[:, None]) @ keys.mT + by_distance.gather(2, apart)
        mixed = (scores / math.sqrt(size)).softmax(dim=2) @ values
        return self.linear_out(mixed.transpose(0, 1).flatten(1)), kv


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

    def forward(self, x: Tensor, past_kv: Tensor | None) -> tuple[Tensor, Tensor]:
        mixed, kv = self.self_attn(self.norm_mha(x), past_kv)
        x = x + mixed
        return x + self.feed_forward["w_2"](silu(self.feed_forward["w_1"](self.norm_ff(x)))), kv


class Conformer(nn.Module):
    """Layers at the codes' rate, an upsampling, and layers at the frames' rate."""

    def __init__(self, n_in: int, shape: ConformerShape) -> None:
        super().__init__()
        width = self.width = shape.output_size
        self.embed, self.up_embed = (
            nn.ModuleDict({"out": nn.Sequential(nn.Linear(n_in, width), nn.LayerNorm(width))})
            for _ in range(2)
        )
        self.pre_lookahead_layer = Lookahead(width, width)
        self.encoders = nn.ModuleList(ConformerLayer(shape) for _ in range(shape.num_blocks))
        self.up_layer = nn.ModuleDict({"conv": nn.Conv1d(width, width, 2 * FRAMES_PER_CODE + 1)})
        self.up_encoders = nn.ModuleList(ConformerLayer(shape) for _ in range(shape.num_up_blocks))
        self.after_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, cache: FlowCache, last: bool) -> Tensor:
        tensors, scale = cache.tensors, math.sqrt(self.width)
        x = scale * self.embed["out"](x)
        x, tensors["ahead"] = self.pre_lookahead_layer(x, last, tensors.get("ahead"))
        for layer in self.encoders:
            x, kv = layer(x, tensors.get(layer))
            # The makers store these twice over, beside the frames', and trim both alike.
            twice = cache.trimmed(kv.repeat(1, 1, FRAMES_PER_CODE, 1))
            tensors[layer] = twice[:, :, : twice.shape[2] // FRAMES_PER_CODE]
        x = x.repeat_interleave(FRAMES_PER_CODE, dim=0)
        x = cache.convolved("up", self.up_layer["conv"], x)
        x = scale * self.up_embed["out"](x)
        for layer in self.up_encoders:
            x, kv = layer(x, tensors.get(layer))
            tensors[layer] = cache.trimmed(kv)
        rows: Tensor = self.after_norm(x)
        return rows
