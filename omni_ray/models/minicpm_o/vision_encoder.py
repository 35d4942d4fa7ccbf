"""The vision encoder: SigLIP at each image's own aspect ratio, and a Perceiver resampler."""

import math
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from transformers import SiglipVisionConfig
from transformers.models.siglip.modeling_siglip import SiglipEncoder, SiglipVisionEmbeddings

from omni_ray.models.minicpm_o.layout import MiniConfig
from omni_ray.payload import Array

HEAD_WIDTH = 128
LONGEST_SIDE = 1024  # patches, which only a very thin image reaches
Size = tuple[int, int]  # across, down


class PerceiverResampler(nn.Module):
    """Compresses a slice's patches into a fixed number of rows, by cross-attention."""

    def __init__(self, queries: int, n_in: int, width: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.empty(queries, width))
        self.kv_proj = nn.Linear(n_in, width, bias=False) if n_in != width else nn.Identity()
        self.attn = nn.MultiheadAttention(width, width // HEAD_WIDTH)
        self.ln_q, self.ln_kv, self.ln_post = (nn.LayerNorm(width, 1e-6) for _ in range(3))
        self.proj = nn.Parameter(torch.empty(width, width))

    def forward(self, patches: Tensor, across: int) -> Tensor:
        values = self.ln_kv(self.kv_proj(patches))
        number, quarter = torch.arange(len(values))[:, None], values.shape[1] // 4
        inv_freq = 10_000 ** -(torch.arange(quarter) / quarter)
        angles = (number % across * inv_freq, number // across * inv_freq)
        pos = torch.cat([wave(angle) for angle in angles for wave in (torch.sin, torch.cos)], 1)
        keys = values + pos.to(values)
        mixed, _ = self.attn(self.ln_q(self.query), keys, values, need_weights=False)
        rows: Tensor = self.ln_post(mixed) @ self.proj
        return rows


class VisionEncoder(nn.Module):
    """Cuts an image into slices, and turns each into the thinker's embeddings."""

    def __init__(self, config: MiniConfig) -> None:
        super().__init__()
        settings = {key: v for key, v in config.vision_config.items() if key[0] != "_"}
        settings["attn_implementation"] = "sdpa"
        siglip: Any = SiglipVisionConfig(**settings)
        if config.drop_vision_last_layer:
            siglip.num_hidden_layers -= 1
        self.vpm: Any = nn.ModuleDict(
            {
                "embeddings": SiglipVisionEmbeddings(siglip),
                "encoder": SiglipEncoder(siglip),
                "post_layernorm": nn.LayerNorm(siglip.hidden_size, siglip.layer_norm_eps),
            }
        )
        widths = siglip.hidden_size, config.hidden_size
        self.resampler = PerceiverResampler(config.query_num, *widths)
        self.patch: int = siglip.patch_size
        self.tile = config.slice_config.scale_resolution

    def forward(self, pixels: Array) -> Tensor:
        """Encode one slice: `[height, width, 3]` bytes, in whole patches."""
        tables = self.vpm.embeddings
        x = torch.tensor(pixels).permute(2, 0, 1) / 127.5 - 1
        x = tables.patch_embedding(x.to(tables.patch_embedding.weight))
        side = math.isqrt(tables.num_positions)
        down, across = (_buckets(count, side).to(x.device) for count in x.shape[1:])
        x = x.permute(1, 2, 0) + tables.position_embedding(down[:, None] * side + across)
        x = self.vpm.encoder(x.flatten(0, 1)[None]).last_hidden_state[0]
        rows: Tensor = self.resampler(self.vpm.post_layernorm(x), len(across))
        return rows

    def slices(self, pixels: Array, max_slices: int) -> tuple[list[Array], int]:
        """An overview, then a large image's parts row by row; and how many parts a row has."""
        image = Image.fromarray(pixels)

        def resized(size: Size) -> Array:
            return np.asarray(image.resize(size, Image.Resampling.BICUBIC))

        whole = resized(self._tiled(*image.size))
        ideal = min(math.ceil(image.width * image.height / self.tile**2), max_slices)
        if ideal < 2:
            return [whole], 0
        counts = range(max(ideal - 1, 2), min(ideal + 1, max_slices) + 1)
        grids = [(n, count // n) for count in counts for n in range(1, count + 1) if not count % n]
        shape = math.log(image.width / image.height)
        across, down = min(grids, key=lambda grid: abs(shape - math.log(grid[0] / grid[1])))
        part = self._tiled(max(round(image.width / across), 1), max(round(image.height / down), 1))
        rows = np.split(resized((part[0] * across, part[1] * down)), down)
        return [whole, *(piece for row in rows for piece in np.split(row, across, axis=1))], across

    def _tiled(self, width: int, height: int) -> Size:
        """The size with this aspect ratio and about a tile's area, in whole patches."""
        down = max(int(self.tile / math.sqrt(width / height)), 1)
        sides = int(down * (width / height)), down
        across, down = (min(max(round(side / self.patch), 1), LONGEST_SIDE) for side in sides)
        return across * self.patch, down * self.patch


def _buckets(count: int, side: int) -> Tensor:
    """Which trained position each patch takes. Ties fall as float32 rounded them in training."""
    shares = torch.arange(0, 1 - 1e-6, float(np.float32(1) / np.float32(count)))
    return torch.bucketize(shares[:count], torch.arange(1 / side, 1, 1 / side), right=True)
