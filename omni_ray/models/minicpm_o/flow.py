"""Codes to mel frames, a chunk at a time. Each of the solver's steps has its own memory."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, mish, normalize, scaled_dot_product_attention

from omni_ray.models.common.speech.flow import layers, modulated, solve, starting_noise, with_blank
from omni_ray.models.common.speech.shapes import MEL_BINS
from omni_ray.models.minicpm_o.conformer import TAIL, Conformer, Past
from omni_ray.models.minicpm_o.layout import DitShape, FlowShape

TIME_WIDTH = 256


class Attention(nn.Module):
    def __init__(self, shape: DitShape) -> None:
        super().__init__()
        self.heads, inner = shape.num_heads, shape.num_heads * shape.head_dim
        self.to_q, self.to_k, self.to_v = (nn.Linear(shape.hidden_size, inner) for _ in range(3))
        self.q_norm, self.k_norm = nn.LayerNorm(shape.head_dim), nn.LayerNorm(shape.head_dim)
        self.proj = nn.Linear(inner, shape.hidden_size)

    def forward(self, x: Tensor, past: Past, step: int) -> Tensor:
        query, key, value = (
            project(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for project in (self.to_q, self.to_k, self.to_v)
        )
        pairs = torch.stack([self.k_norm(key), value])
        if (self, step) in past.held:  # newest first, as in the makers' code: it decides what stays
            pairs = torch.cat([pairs, past.held[self, step]], dim=3)
        past.held[self, step] = past.trimmed(pairs)
        mixed = scaled_dot_product_attention(self.q_norm(query), pairs[0], pairs[1])
        result: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return result


class Block(nn.Module):
    def __init__(self, shape: DitShape) -> None:
        super().__init__()
        width, inner = shape.hidden_size, int(shape.hidden_size * shape.mlp_ratio)
        self.attn = Attention(shape)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, inner), "fc2": nn.Linear(inner, width)})
        first, second = nn.Conv1d(width, width, 3), nn.Conv1d(width, width, 3)
        self.conv = nn.ModuleDict({"block": layers({1: first, 3: nn.LayerNorm(width), 6: second})})
        self.adaLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 9 * width))

    def forward(self, x: Tensor, time: Tensor, past: Past, step: int) -> Tensor:
        attending, feeding, smoothing = self.adaLN_modulation(time).view(3, 3, -1)
        x = x + attending[2] * self.attn(modulated(x, attending[0], attending[1]), past, step)
        first, norm, second = self.conv["block"].children()
        inner = past.convolved((first, step), first, modulated(x, smoothing[0], smoothing[1]))
        x = x + smoothing[2] * past.convolved((second, step), second, mish(norm(inner)))
        inner = gelu(self.mlp["fc1"](modulated(x, feeding[0], feeding[1])), approximate="tanh")
        result: Tensor = x + feeding[2] * self.mlp["fc2"](inner)
        return result


class Dit(nn.Module):
    def __init__(self, shape: DitShape) -> None:
        super().__init__()
        width = shape.hidden_size
        clock = nn.Sequential(nn.Linear(TIME_WIDTH, width), nn.SiLU(), nn.Linear(width, width))
        self.t_embedder = nn.ModuleDict({"mlp": clock})
        self.in_proj = nn.Linear(4 * MEL_BINS, width)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 2 * width))
        self.final_layer = nn.ModuleDict(
            {"adaLN_modulation": modulation, "linear": nn.Linear(width, MEL_BINS)}
        )

    def forward(self, given: Tensor, now: float, past: Past, step: int) -> Tensor:
        half = TIME_WIDTH // 2
        angles = 1000 * now * 10_000 ** -(torch.arange(half, device=given.device) / half)
        time, x = (
            self.t_embedder["mlp"](torch.cat([angles.cos(), angles.sin()])),
            self.in_proj(given),
        )
        for block in self.blocks:
            x = block(x, time, past, step)
        shift, scale = self.final_layer["adaLN_modulation"](time).chunk(2)
        velocity: Tensor = self.final_layer["linear"](modulated(x, shift, scale))
        return velocity


class Flow(nn.Module):
    def __init__(self, shape: FlowShape) -> None:
        super().__init__()
        self.guidance = shape.decoder.inference_cfg_rate
        self.input_embedding = nn.Embedding(shape.vocab_size, shape.input_size)
        self.spk_embed_affine_layer = nn.Linear(shape.spk_embed_dim, MEL_BINS)
        self.encoder = Conformer(shape.input_size, shape.encoder)
        self.encoder_proj = nn.Linear(shape.encoder.output_size, MEL_BINS)
        self.decoder = nn.ModuleDict({"estimator": Dit(shape.decoder.estimator)})

    def forward(
        self, codes: Tensor, speaker: Tensor, past: Past, last: bool, known: Tensor | None = None
    ) -> Tensor:
        """A stream's first call gives the voice's codes, and their `known` frames."""
        meaning = self.encoder_proj(self.encoder(self.input_embedding(codes), past, last))
        timbre = self.spk_embed_affine_layer(normalize(speaker, dim=0)).expand_as(meaning)
        known = torch.zeros_like(meaning) if known is None else known
        conditions = with_blank(torch.cat([meaning, timbre, known], dim=1))

        def velocity(step: int, now: float, mel: Tensor) -> Tensor:
            given = torch.cat([mel, conditions], dim=2)
            result: Tensor = self.decoder["estimator"](given, now, past, step)
            return result

        start, past.frames = min(past.frames, past.voice_frames + TAIL), past.frames + len(meaning)
        *_, mel = solve(
            velocity, starting_noise(codes.device)[start:][: len(meaning)], self.guidance
        )
        return mel
