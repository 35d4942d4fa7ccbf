"""Streaming flow matching from codes to mel frames: a Conformer, and a diffusion transformer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, mish, normalize

from omni_ray.models.common.speech.dit import (
    CacheShape,
    DitContext,
    FusedQkv,
    StreamingDit,
    with_gains,
)
from omni_ray.models.common.speech.flow import TIME_WIDTH, ada_norm, layers, modulated, timestep_mlp
from omni_ray.models.common.speech.shapes import MEL_BINS
from omni_ray.models.minicpm_o.conformer import Conformer, FlowCache
from omni_ray.models.minicpm_o.layout import MiniDitShape, MiniFlowShape


class MiniDitAttention(FusedQkv):
    """Self-attention with QK norm, over the chunk and its KV cache."""

    def __init__(self, shape: MiniDitShape) -> None:
        super().__init__(shape.hidden_size, shape.num_heads, shape.head_dim)
        self.q_norm, self.k_norm = nn.LayerNorm(shape.head_dim), nn.LayerNorm(shape.head_dim)
        self.proj = nn.Linear(shape.num_heads * shape.head_dim, shape.hidden_size)

    def forward(self, x: Tensor, context: DitContext, layer: int) -> Tensor:
        qkv = self.project(x)
        qkv[1] = self.k_norm(qkv[1])
        result: Tensor = self.proj(context.attend(layer, self.q_norm(qkv[0]), qkv[1:]))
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

    def forward(
        self, x: Tensor, modulation: Sequence[Tensor], context: DitContext, layer: int
    ) -> Tensor:
        # Each has a shift, a gain and a gate.
        attn_mod, mlp_mod, conv_mod = modulation[:3], modulation[3:6], modulation[6:]
        x = x.addcmul(attn_mod[2], self.attn(ada_norm(x, *attn_mod[:2]), context, layer))
        first, norm, second = self.conv["block"].children()
        inner = context.convolve(first, ada_norm(x, *conv_mod[:2]))
        x = x.addcmul(conv_mod[2], context.convolve(second, mish(norm(inner))))
        inner = gelu(self.mlp["fc1"](ada_norm(x, *mlp_mod[:2])), approximate="tanh")
        return x.addcmul(mlp_mod[2], self.mlp["fc2"](inner))


class MiniDit(StreamingDit):
    """The diffusion transformer (DiT), which estimates the flow's velocity."""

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
        self.cache_shape = CacheShape(
            shape.depth, shape.num_heads, shape.head_dim, 2 * shape.depth, 2, width
        )

    def modulation(self, t: float) -> Tensor:
        half, width = TIME_WIDTH // 2, self.in_proj.out_features
        angles = (
            1000 * t * 10_000 ** -(torch.arange(half, device=self.in_proj.weight.device) / half)
        )
        time = self.t_embedder["mlp"](torch.cat([angles.cos(), angles.sin()]))
        blocks = [block.get_submodule("adaLN_modulation")(time) for block in self.blocks]
        final = self.final_layer["adaLN_modulation"](time).view(2, width)
        return torch.cat([with_gains(torch.cat(blocks), width), final])

    def forward(self, x: Tensor, modulation: Tensor, context: DitContext) -> Tensor:
        x, (*vectors, shift, scale) = self.in_proj(x), modulation.unbind()
        for layer, block in enumerate(self.blocks):
            x = block(x, vectors[9 * layer : 9 * layer + 9], context, layer)
        velocity: Tensor = self.final_layer["linear"](modulated(x, shift, scale))
        return velocity


class MiniFlow(nn.Module):
    """Turns streams' next chunks of codes into mel frames."""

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
        codes: Sequence[Tensor],
        speakers: Tensor,
        caches: Sequence[FlowCache],
        lasts: Sequence[bool],
        known: Tensor | None = None,
    ) -> list[Tensor]:
        """The DiT's conditions for each stream. A voice's prefill also has its `known` frames."""
        encoded = self.encoder([self.input_embedding(row) for row in codes], caches, lasts)
        timbres, conditions = self.spk_embed_affine_layer(normalize(speakers, dim=1)), []
        for content, timbre in zip(map(self.encoder_proj, encoded), timbres, strict=True):
            prompt = torch.zeros_like(content) if known is None else known
            conditions.append(torch.cat([content, timbre.expand_as(content), prompt], dim=1))
        return conditions
