"""Flow matching from codes to mel frames, with a diffusion transformer (DiT)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, mish, normalize, pad, silu

from omni_ray.models.common.speech.dit import (
    CacheShape,
    DitContext,
    FusedQkv,
    StreamingDit,
    with_gains,
)
from omni_ray.models.common.speech.flow import (
    TIME_WIDTH,
    Lookahead,
    ada_norm,
    layers,
    modulated,
    timestep_mlp,
)
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, MEL_BINS
from omni_ray.models.cosyvoice3.recipe import CosyDitShape, CosyFlowShape

POSITION_REACH, POSITION_GROUPS = 31, 16  # of the convolutional position embedding
Rope = tuple[Tensor, Tensor]  # what multiplies each pair of features, and that pair swapped


class CosyDitAttention(FusedQkv):
    """Self-attention with RoPE."""

    def __init__(self, shape: CosyDitShape) -> None:
        super().__init__(shape.dim, shape.heads, shape.dim_head)
        self.to_out = layers({0: nn.Linear(shape.heads * shape.dim_head, shape.dim)})

    def forward(self, x: Tensor, rope: Rope, context: DitContext, layer: int) -> Tensor:
        qkv = self.project(x)
        # As in training, RoPE rotates only the first head.
        pairs = qkv[:2, :, :, 0].unflatten(3, (-1, 2))
        torch.addcmul(pairs * rope[0], pairs.flip(4), rope[1], out=pairs)
        result: Tensor = self.to_out["0"](context.attend(layer, qkv[0], qkv[1:]))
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

    def forward(
        self, x: Tensor, modulation: Sequence[Tensor], rope: Rope, context: DitContext, layer: int
    ) -> Tensor:
        shift, gain, gate, ff_shift, ff_gain, ff_gate = modulation
        x = x.addcmul(gate, self.attn(ada_norm(x, shift, gain), rope, context, layer))
        up, down = self.get_submodule("ff.ff.0.0"), self.get_submodule("ff.ff.2")
        inner = gelu(up(ada_norm(x, ff_shift, ff_gain)), approximate="tanh")
        return x.addcmul(ff_gate, down(inner))


class CosyDit(StreamingDit):
    """Estimates the flow's velocity."""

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
        self.cache_shape = CacheShape(
            shape.depth, shape.heads, shape.dim_head, len(positions), POSITION_REACH - 1, width
        )

    def modulation(self, t: float) -> Tensor:
        device, width = self.proj_out.weight.device, self.shape.dim
        angles = 1000 * t * torch.logspace(0, -4, TIME_WIDTH // 2, device=device)
        time = silu(self.time_embed["time_mlp"](torch.cat([angles.sin(), angles.cos()])))
        blocks = [it.get_submodule("attn_norm.linear")(time) for it in self.transformer_blocks]
        final = self.norm_out["linear"](time).view(2, width)
        return torch.cat([with_gains(torch.cat(blocks), width), final])

    def forward(self, x: Tensor, modulation: Tensor, context: DitContext) -> Tensor:
        """`x` is `[rows, frames, 4 * bins]`: the noisy mel, prompt, codes and speaker."""
        positions = x = self.input_embed["proj"](x)
        for (conv,) in map(nn.Module.children, self.input_embed["conv_pos_embed"].children()):
            positions = mish(context.convolve(conv, positions))
        x = x + positions
        rope, (*vectors, scale, shift) = self._rope(context.starts, x), modulation.unbind()
        for layer, block in enumerate(self.transformer_blocks):
            x = block(x, vectors[6 * layer : 6 * layer + 6], rope, context, layer)
        velocity: Tensor = self.proj_out(modulated(x, shift, scale))
        return velocity

    def _rope(self, starts: Tensor, x: Tensor) -> Rope:
        size = self.shape.dim_head
        frames = starts[:, None] + torch.arange(x.shape[1], device=x.device)
        pairs = torch.arange(0, size, 2, device=x.device) / size
        angles = frames[..., None] * torch.exp(-math.log(10_000) * pairs)
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        return cos[..., None], torch.stack([-sin, sin], dim=3)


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
        self, codes: Tensor, prompt: Tensor, speaker: Tensor, last: bool, skip: int = 0
    ) -> Tensor:
        """The DiT's conditions for the frames of `codes`, whose first `skip` are only context.

        `prompt` is the voice's mel, for as many of those frames as it covers.
        """
        content, _ = self.pre_lookahead_layer(self.input_embedding(codes), last)
        content = content[skip:, None].expand(-1, FRAMES_PER_CODE, -1).flatten(0, 1)
        timbre = self.spk_embed_affine_layer(normalize(speaker, dim=0)).expand_as(content)
        known = pad(prompt, (0, 0, 0, len(content) - len(prompt)))
        return torch.cat([known, content, timbre], dim=1)
