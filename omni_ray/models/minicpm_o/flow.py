"""Streaming flow matching from codes to mel frames. Each solver step has its own KV cache."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, mish, normalize, scaled_dot_product_attention

from omni_ray.models.common.speech.flow import (
    TIME_WIDTH,
    layers,
    modulated,
    solve_conditioned,
    starting_noise,
    timestep_mlp,
)
from omni_ray.models.common.speech.shapes import MEL_BINS
from omni_ray.models.minicpm_o.conformer import TAIL, Conformer, FlowCache
from omni_ray.models.minicpm_o.layout import MiniDitShape, MiniFlowShape


class MiniDitAttention(nn.Module):
    """Self-attention with QK norm, over the chunk and its KV cache."""

    def __init__(self, shape: MiniDitShape) -> None:
        super().__init__()
        self.heads, inner = shape.num_heads, shape.num_heads * shape.head_dim
        self.to_q, self.to_k, self.to_v = (nn.Linear(shape.hidden_size, inner) for _ in range(3))
        self.q_norm, self.k_norm = nn.LayerNorm(shape.head_dim), nn.LayerNorm(shape.head_dim)
        self.proj = nn.Linear(inner, shape.hidden_size)

    def forward(self, x: Tensor, cache: FlowCache, step: int) -> Tensor:
        query, key, value = (
            project(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for project in (self.to_q, self.to_k, self.to_v)
        )
        kv = torch.stack([self.k_norm(key), value])
        if (self, step) in cache.tensors:  # newest first, like the makers: it affects eviction
            kv = torch.cat([kv, cache.tensors[self, step]], dim=3)
        cache.tensors[self, step] = cache.trimmed(kv)
        mixed = scaled_dot_product_attention(self.q_norm(query), kv[0], kv[1])
        result: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return result


class MiniDitBlock(nn.Module):
    """Attention, causal convolutions and an MLP, under adaLN."""

    def __init__(self, shape: MiniDitShape) -> None:
        super().__init__()
        width, inner = shape.hidden_size, int(shape.hidden_size * shape.mlp_ratio)
        self.attn = MiniDitAttention(shape)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, inner), "fc2": nn.Linear(inner, width)})
        first, second = nn.Conv1d(width, width, 3), nn.Conv1d(width, width, 3)
        self.conv = nn.ModuleDict({"block": layers({1: first, 3: nn.LayerNorm(width), 6: second})})
        self.adaLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 9 * width))

    def forward(self, x: Tensor, time: Tensor, cache: FlowCache, step: int) -> Tensor:
        # Each has a shift, a scale and a gate.
        attn_mod, mlp_mod, conv_mod = self.adaLN_modulation(time).view(3, 3, -1)
        x = x + attn_mod[2] * self.attn(modulated(x, attn_mod[0], attn_mod[1]), cache, step)
        first, norm, second = self.conv["block"].children()
        inner = cache.convolved((first, step), first, modulated(x, conv_mod[0], conv_mod[1]))
        x = x + conv_mod[2] * cache.convolved((second, step), second, mish(norm(inner)))
        inner = gelu(self.mlp["fc1"](modulated(x, mlp_mod[0], mlp_mod[1])), approximate="tanh")
        result: Tensor = x + mlp_mod[2] * self.mlp["fc2"](inner)
        return result


class MiniDit(nn.Module):
    """The diffusion transformer (DiT), which estimates the flow's velocity at time `t`."""

    def __init__(self, shape: MiniDitShape) -> None:
        super().__init__()
        width = shape.hidden_size
        self.t_embedder = nn.ModuleDict({"mlp": timestep_mlp(width)})
        self.in_proj = nn.Linear(4 * MEL_BINS, width)
        self.blocks = nn.ModuleList(MiniDitBlock(shape) for _ in range(shape.depth))
        modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 2 * width))
        self.final_layer = nn.ModuleDict(
            {"adaLN_modulation": modulation, "linear": nn.Linear(width, MEL_BINS)}
        )

    def forward(self, x: Tensor, t: float, cache: FlowCache, step: int) -> Tensor:
        half = TIME_WIDTH // 2
        angles = 1000 * t * 10_000 ** -(torch.arange(half, device=x.device) / half)
        time = self.t_embedder["mlp"](torch.cat([angles.cos(), angles.sin()]))
        x = self.in_proj(x)
        for block in self.blocks:
            x = block(x, time, cache, step)
        shift, scale = self.final_layer["adaLN_modulation"](time).chunk(2)
        velocity: Tensor = self.final_layer["linear"](modulated(x, shift, scale))
        return velocity


class MiniFlow(nn.Module):
    """Turns a stream's next chunk of codes into mel frames."""

    def __init__(self, shape: MiniFlowShape) -> None:
        super().__init__()
        self.guidance = shape.decoder.inference_cfg_rate
        self.input_embedding = nn.Embedding(shape.vocab_size, shape.input_size)
        self.spk_embed_affine_layer = nn.Linear(shape.spk_embed_dim, MEL_BINS)
        self.encoder = Conformer(shape.input_size, shape.encoder)
        self.encoder_proj = nn.Linear(shape.encoder.output_size, MEL_BINS)
        self.decoder = nn.ModuleDict({"estimator": MiniDit(shape.decoder.estimator)})

    def forward(
        self,
        codes: Tensor,
        speaker: Tensor,
        cache: FlowCache,
        last: bool,
        known: Tensor | None = None,
    ) -> Tensor:
        """A stream's first call is a prefill, with the voice's codes and their `known` frames."""
        content = self.encoder_proj(self.encoder(self.input_embedding(codes), cache, last))
        timbre = self.spk_embed_affine_layer(normalize(speaker, dim=0)).expand_as(content)
        known = torch.zeros_like(content) if known is None else known
        conditions = torch.cat([content, timbre, known], dim=1)
        start = min(cache.frames, cache.voice_frames + TAIL)
        cache.frames += len(content)
        dit, noise = self.decoder["estimator"], starting_noise(codes.device)[start:][: len(content)]
        *_, mel = solve_conditioned(
            lambda step, t, x: dit(x, t, cache, step), conditions, noise, self.guidance
        )
        return mel
