"""The flow's first half: codes to two rows each, by attention with relative positions."""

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
class Past:
    """What a stream's layers remember. No tensor is changed in place, so copies can share them."""

    voice_frames: int
    frames: int = 0
    held: dict[Hashable, Tensor] = field(default_factory=dict)

    def copy(self) -> "Past":
        return Past(self.voice_frames, self.frames, dict(self.held))

    def trimmed(self, pairs: Tensor) -> Tensor:
        """Keys and values, `[..., time, size]`, without their middle."""
        if pairs.shape[-2] <= self.voice_frames + TAIL:
            return pairs
        return torch.cat([pairs[..., : self.voice_frames, :], pairs[..., -TAIL:, :]], dim=-2)

    def convolved(self, key: Hashable, conv: nn.Module, x: Tensor) -> Tensor:
        """A causal convolution of `[..., time, width]`."""
        assert isinstance(conv, nn.Conv1d)
        reach, x = conv.kernel_size[0] - 1, x.mT
        x = torch.cat([self.held[key], x], dim=-1) if key in self.held else pad(x, (reach, 0))
        self.held[key] = x[..., -reach:].clone()
        result: Tensor = conv(x).mT
        return result


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.linear_q, self.linear_k, self.linear_v, self.linear_out = (
            nn.Linear(width, width) for _ in range(4)
        )
        self.linear_pos = nn.Linear(width, width, bias=False)
        self.pos_bias_u, self.pos_bias_v = (
            nn.Parameter(torch.empty(heads, width // heads)) for _ in range(2)
        )

    def forward(self, x: Tensor, earlier: Tensor | None) -> tuple[Tensor, Tensor]:
        """Also gives all the keys and values."""
        heads, size = self.pos_bias_u.shape

        def split(rows: Tensor) -> Tensor:
            return rows.view(-1, heads, size).transpose(0, 1)

        pairs = torch.stack([split(self.linear_k(x)), split(self.linear_v(x))])
        pairs = pairs if earlier is None else torch.cat([earlier, pairs], dim=2)
        (keys, values), query, count = pairs, split(self.linear_q(x)), len(x)
        places = torch.arange(keys.shape[1], device=x.device)
        distances = torch.arange(1 - count, len(places), device=x.device)
        speeds = 10_000 ** -(torch.arange(0, x.shape[1], 2, device=x.device) / x.shape[1])
        angles = distances[:, None] * speeds
        waves = split(self.linear_pos(torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)))
        by_distance = (query + self.pos_bias_v[:, None]) @ waves.mT
        apart = (places[-count:, None] - places + count - 1).expand(heads, -1, -1)
        scores = (query + self.pos_bias_u[:, None]) @ keys.mT + by_distance.gather(2, apart)
        mixed = (scores / math.sqrt(size)).softmax(dim=2) @ values
        return self.linear_out(mixed.transpose(0, 1).flatten(1)), pairs


class Layer(nn.Module):
    def __init__(self, shape: ConformerShape) -> None:
        super().__init__()
        width, inner = shape.output_size, shape.linear_units
        self.self_attn = Attention(width, shape.attention_heads)
        self.feed_forward = nn.ModuleDict(
            {"w_1": nn.Linear(width, inner), "w_2": nn.Linear(inner, width)}
        )
        self.norm_mha, self.norm_ff = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)

    def forward(self, x: Tensor, earlier: Tensor | None) -> tuple[Tensor, Tensor]:
        mixed, pairs = self.self_attn(self.norm_mha(x), earlier)
        x = x + mixed
        return x + self.feed_forward["w_2"](silu(self.feed_forward["w_1"](self.norm_ff(x)))), pairs


class Conformer(nn.Module):
    def __init__(self, given: int, shape: ConformerShape) -> None:
        super().__init__()
        width = self.width = shape.output_size
        self.embed, self.up_embed = (
            nn.ModuleDict({"out": nn.Sequential(nn.Linear(given, width), nn.LayerNorm(width))})
            for _ in range(2)
        )
        self.pre_lookahead_layer = Lookahead(width, width)
        self.encoders = nn.ModuleList(Layer(shape) for _ in range(shape.num_blocks))
        self.up_layer = nn.ModuleDict({"conv": nn.Conv1d(width, width, 2 * FRAMES_PER_CODE + 1)})
        self.up_encoders = nn.ModuleList(Layer(shape) for _ in range(shape.num_up_blocks))
        self.after_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, past: Past, last: bool) -> Tensor:
        held, gain = past.held, math.sqrt(self.width)
        x, held["ahead"] = self.pre_lookahead_layer(
            gain * self.embed["out"](x), last, held.get("ahead")
        )
        for layer in self.encoders:
            x, pairs = layer(x, held.get(layer))
            # The makers store these twice over, beside the frames', and trim both alike.
            twice = past.trimmed(pairs.repeat(1, 1, FRAMES_PER_CODE, 1))
            held[layer] = twice[:, :, : twice.shape[2] // FRAMES_PER_CODE]
        x = past.convolved("up", self.up_layer["conv"], x.repeat_interleave(FRAMES_PER_CODE, dim=0))
        x = gain * self.up_embed["out"](x)
        for layer in self.up_encoders:
            x, pairs = layer(x, held.get(layer))
            held[layer] = past.trimmed(pairs)
        rows: Tensor = self.after_norm(x)
        return rows
