"""Codes to mel frames: a diffusion transformer, which continues the voice's own frames."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, mish, normalize, pad, scaled_dot_product_attention, silu

from omni_ray.models.common.speech.flow import (
    Lookahead,
    layers,
    modulated,
    solve,
    starting_noise,
    with_blank,
)
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, MEL_BINS
from omni_ray.models.cosyvoice3.recipe import DitShape, FlowShape

TIME_WIDTH = 256
POSITION_REACH, POSITION_GROUPS = 31, 16


class Attention(nn.Module):
    def __init__(self, shape: DitShape) -> None:
        super().__init__()
        self.heads, inner = shape.heads, shape.heads * shape.dim_head
        self.to_q, self.to_k, self.to_v = (nn.Linear(shape.dim, inner) for _ in range(3))
        self.to_out = layers({0: nn.Linear(inner, shape.dim)})

    def forward(self, x: Tensor, turns: Tensor, mask: Tensor | None) -> Tensor:
        parts = _turned(self.to_q(x), turns), _turned(self.to_k(x), turns), self.to_v(x)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = scaled_dot_product_attention(query, key, value, mask)
        result: Tensor = self.to_out["0"](mixed.transpose(1, 2).flatten(2))
        return result


class Block(nn.Module):
    def __init__(self, shape: DitShape) -> None:
        super().__init__()
        width, inner = shape.dim, shape.dim * shape.ff_mult
        self.attn_norm = nn.ModuleDict({"linear": nn.Linear(width, 6 * width)})
        self.attn = Attention(shape)
        up, down = layers({0: nn.Linear(width, inner)}), nn.Linear(inner, width)
        self.ff = nn.ModuleDict({"ff": layers({0: up, 2: down})})

    def forward(self, x: Tensor, time: Tensor, turns: Tensor, mask: Tensor | None) -> Tensor:
        attending, feeding = self.attn_norm["linear"](time).view(2, 3, -1)
        x = x + attending[2] * self.attn(modulated(x, attending[0], attending[1]), turns, mask)
        up, down = self.get_submodule("ff.ff.0.0"), self.get_submodule("ff.ff.2")
        inner = gelu(up(modulated(x, feeding[0], feeding[1])), approximate="tanh")
        result: Tensor = x + feeding[2] * down(inner)
        return result


class Dit(nn.Module):
    def __init__(self, shape: DitShape) -> None:
        super().__init__()
        self.shape, width = shape, shape.dim
        clock = nn.Sequential(nn.Linear(TIME_WIDTH, width), nn.SiLU(), nn.Linear(width, width))
        self.time_embed = nn.ModuleDict({"time_mlp": clock})
        positions = {
            name: nn.Sequential(nn.Conv1d(width, width, POSITION_REACH, groups=POSITION_GROUPS))
            for name in ("conv1", "conv2")
        }
        self.input_embed = nn.ModuleDict(
            {"proj": nn.Linear(4 * MEL_BINS, width), "conv_pos_embed": nn.ModuleDict(positions)}
        )
        self.transformer_blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.norm_out = nn.ModuleDict({"linear": nn.Linear(width, 2 * width)})
        self.proj_out = nn.Linear(width, MEL_BINS)

    def forward(self, given: Tensor, now: float, streaming: bool) -> Tensor:
        """`given` is `[batch, frames, 4 * bins]`: the mel so far, prompt, codes and speaker."""
        shape, device = self.shape, given.device
        angles = 1000 * now * torch.logspace(0, -4, TIME_WIDTH // 2, device=device)
        time = silu(self.time_embed["time_mlp"](torch.cat([angles.sin(), angles.cos()])))
        x = self.input_embed["proj"](given)
        places = x.transpose(1, 2)
        for conv in self.input_embed["conv_pos_embed"].children():
            places = mish(conv(pad(places, (POSITION_REACH - 1, 0))))
        x = x + places.transpose(1, 2)
        frames = torch.arange(x.shape[1], device=device)
        pairs = torch.arange(0, shape.dim_head, 2, device=device) / shape.dim_head
        turns = torch.exp(1j * frames[:, None] * torch.exp(-math.log(10_000) * pairs))
        blocks = frames // shape.static_chunk_size
        mask = blocks <= blocks[:, None] if streaming else None
        for block in self.transformer_blocks:
            x = block(x, time, turns, mask)
        scale, shift = self.norm_out["linear"](time).chunk(2)
        velocity: Tensor = self.proj_out(modulated(x, shift, scale))
        return velocity


class Flow(nn.Module):
    def __init__(self, shape: FlowShape) -> None:
        super().__init__()
        self.guidance = shape.decoder.cfm_params.content.inference_cfg_rate
        self.input_embedding = nn.Embedding(shape.vocab_size, MEL_BINS)
        self.spk_embed_affine_layer = nn.Linear(shape.spk_embed_dim, MEL_BINS)
        self.pre_lookahead_layer = Lookahead(MEL_BINS, shape.pre_lookahead_layer.channels)
        self.decoder = nn.ModuleDict({"estimator": Dit(shape.decoder.estimator)})

    def forward(
        self, codes: Tensor, prompt: Tensor, speaker: Tensor, last: bool
    ) -> Iterator[Tensor]:
        """The frames that follow the `prompt`, whose codes come first, after each solver step.

        Until the `last` call, attention stops at the end of each block, so frames never change.
        """
        meaning, _ = self.pre_lookahead_layer(self.input_embedding(codes), last)
        meaning = meaning.repeat_interleave(FRAMES_PER_CODE, dim=0)
        timbre = self.spk_embed_affine_layer(normalize(speaker, dim=0)).expand_as(meaning)
        known = pad(prompt, (0, 0, 0, len(meaning) - len(prompt)))
        conditions = with_blank(torch.cat([known, meaning, timbre], dim=1))

        def velocity(step: int, now: float, mel: Tensor) -> Tensor:
            given = torch.cat([mel, conditions], dim=2)
            result: Tensor = self.decoder["estimator"](given, now, not last)
            return result

        noise = starting_noise(codes.device)[: len(meaning)]
        for mel in solve(velocity, noise, self.guidance):
            yield mel[len(prompt) :]


def _turned(x: Tensor, turns: Tensor) -> Tensor:
    """As trained, positions turn only the first head."""
    size = 2 * turns.shape[1]
    pairs = torch.view_as_complex(x[..., :size].unflatten(2, (-1, 2)).contiguous())
    return torch.cat([torch.view_as_real(pairs * turns).flatten(2), x[..., size:]], dim=2)
