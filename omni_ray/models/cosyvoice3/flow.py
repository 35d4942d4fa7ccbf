"""Flow matching from codes to mel frames, with a diffusion transformer (DiT)."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, mish, normalize, pad, scaled_dot_product_attention, silu

from omni_ray.models.common.speech.flow import (
    TIME_WIDTH,
    Lookahead,
    layers,
    modulated,
    solve_conditioned,
    starting_noise,
    timestep_mlp,
)
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, MEL_BINS
from omni_ray.models.cosyvoice3.recipe import CosyDitShape, CosyFlowShape

POSITION_REACH, POSITION_GROUPS = 31, 16  # of the convolutional position embedding


class CosyDitAttention(nn.Module):
    """Self-attention with RoPE."""

    def __init__(self, shape: CosyDitShape) -> None:
        super().__init__()
        self.heads, inner = shape.heads, shape.heads * shape.dim_head
        self.to_q, self.to_k, self.to_v = (nn.Linear(shape.dim, inner) for _ in range(3))
        self.to_out = layers({0: nn.Linear(inner, shape.dim)})

    def forward(self, x: Tensor, rope: Tensor, mask: Tensor | None) -> Tensor:
        parts = _apply_rope(self.to_q(x), rope), _apply_rope(self.to_k(x), rope), self.to_v(x)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = scaled_dot_product_attention(query, key, value, mask)
        result: Tensor = self.to_out["0"](mixed.transpose(1, 2).flatten(2))
        return result


class CosyDitBlock(nn.Module):
    """Attention and a feed-forward layer, under adaLN."""

    def __init__(self, shape: CosyDitShape) -> None:
        super().__init__()
        width, inner = shape.dim, shape.dim * shape.ff_mult
        self.attn_norm = nn.ModuleDict({"linear": nn.Linear(width, 6 * width)})
        self.attn = CosyDitAttention(shape)
        up, down = layers({0: nn.Linear(width, inner)}), nn.Linear(inner, width)
        self.ff = nn.ModuleDict({"ff": layers({0: up, 2: down})})

    def forward(self, x: Tensor, time: Tensor, rope: Tensor, mask: Tensor | None) -> Tensor:
        attn_mod, ff_mod = self.attn_norm["linear"](time).view(2, 3, -1)  # shift, scale, gate
        x = x + attn_mod[2] * self.attn(modulated(x, attn_mod[0], attn_mod[1]), rope, mask)
        up, down = self.get_submodule("ff.ff.0.0"), self.get_submodule("ff.ff.2")
        inner = gelu(up(modulated(x, ff_mod[0], ff_mod[1])), approximate="tanh")
        result: Tensor = x + ff_mod[2] * down(inner)
        return result


class CosyDit(nn.Module):
    """Estimates the flow's velocity at time `t`."""

    def __init__(self, shape: CosyDitShape) -> None:
        super().__init__()
        self.shape, width = shape, shape.dim
        self.time_embed = nn.ModuleDict({"time_mlp": timestep_mlp(width)})
        positions = {
            name: nn.Sequential(nn.Conv1d(width, width, POSITION_REACH, groups=POSITION_GROUPS))
            for name in ("conv1", "conv2")
        }
        self.input_embed = nn.ModuleDict(
            {"proj": nn.Linear(4 * MEL_BINS, width), "conv_pos_embed": nn.ModuleDict(positions)}
        )
        self.transformer_blocks = nn.ModuleList(CosyDitBlock(shape) for _ in range(shape.depth))
        self.norm_out = nn.ModuleDict({"linear": nn.Linear(width, 2 * width)})
        self.proj_out = nn.Linear(width, MEL_BINS)

    def forward(self, x: Tensor, t: float, streaming: bool) -> Tensor:
        """`x` is `[batch, frames, 4 * bins]`: the noisy mel, prompt, codes and speaker."""
        shape, device = self.shape, x.device
        angles = 1000 * t * torch.logspace(0, -4, TIME_WIDTH // 2, device=device)
        time = silu(self.time_embed["time_mlp"](torch.cat([angles.sin(), angles.cos()])))
        x = self.input_embed["proj"](x)
        positions = x.transpose(1, 2)
        for conv in self.input_embed["conv_pos_embed"].children():
            positions = mish(conv(pad(positions, (POSITION_REACH - 1, 0))))
        x = x + positions.transpose(1, 2)
        frames = torch.arange(x.shape[1], device=device)
        pairs = torch.arange(0, shape.dim_head, 2, device=device) / shape.dim_head
        rope = torch.exp(1j * frames[:, None] * torch.exp(-math.log(10_000) * pairs))
        blocks = frames // shape.static_chunk_size
        mask = blocks <= blocks[:, None] if streaming else None
        for block in self.transformer_blocks:
            x = block(x, time, rope, mask)
        scale, shift = self.norm_out["linear"](time).chunk(2)
        velocity: Tensor = self.proj_out(modulated(x, shift, scale))
        return velocity


class CosyFlow(nn.Module):
    """Continues a voice's mel frames with those of new codes."""

    def __init__(self, shape: CosyFlowShape) -> None:
        super().__init__()
        self.guidance = shape.decoder.cfm_params.content.inference_cfg_rate
        self.input_embedding = nn.Embedding(shape.vocab_size, MEL_BINS)
        self.spk_embed_affine_layer = nn.Linear(shape.spk_embed_dim, MEL_BINS)
        self.pre_lookahead_layer = Lookahead(MEL_BINS, shape.pre_lookahead_layer.channels)
        self.decoder = nn.ModuleDict({"estimator": CosyDit(shape.decoder.estimator)})

    def forward(
        self, codes: Tensor, prompt: Tensor, speaker: Tensor, last: bool
    ) -> Iterator[Tensor]:
        """The frames after the `prompt`, at each solver step. Its codes begin `codes`.

        Until the `last` call, attention is block-causal, so earlier frames never change.
        """
        content, _ = self.pre_lookahead_layer(self.input_embedding(codes), last)
        content = content.repeat_interleave(FRAMES_PER_CODE, dim=0)
        timbre = self.spk_embed_affine_layer(normalize(speaker, dim=0)).expand_as(content)
        known = pad(prompt, (0, 0, 0, len(content) - len(prompt)))
        conditions = torch.cat([known, content, timbre], dim=1)
        dit, noise = self.decoder["estimator"], starting_noise(codes.device)[: len(content)]
        steps = solve_conditioned(
            lambda _, t, x: dit(x, t, not last), conditions, noise, self.guidance
        )
        return (mel[len(prompt) :] for mel in steps)


def _apply_rope(x: Tensor, rope: Tensor) -> Tensor:
    """As in training, RoPE rotates only the first head."""
    size = 2 * rope.shape[1]
    pairs = torch.view_as_complex(x[..., :size].unflatten(2, (-1, 2)).contiguous())
    return torch.cat([torch.view_as_real(pairs * rope).flatten(2), x[..., size:]], dim=2)
