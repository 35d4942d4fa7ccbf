"""Whisper's layers in torch. Their parameters are named as in a transformers checkpoint."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

Config = Mapping[str, Any]
Heads = Tensor  # [rows, heads, tokens, head size]


class WhisperAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q_proj, self.k_proj = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.v_proj, self.out_proj = nn.Linear(width, width), nn.Linear(width, width)

    def queries(self, x: Tensor) -> Heads:
        return self._split(self.q_proj(x))

    def keys_and_values(self, x: Tensor) -> tuple[Heads, Heads]:
        return self._split(self.k_proj(x)), self._split(self.v_proj(x))

    def forward(self, queries: Heads, keys: Heads, values: Heads, bias: Tensor) -> Any:
        attended = F.scaled_dot_product_attention(queries, keys, values, bias)
        return self.out_proj(attended.transpose(1, 2).flatten(2))

    def _split(self, x: Tensor) -> Heads:
        return x.view(*x.shape[:2], self.heads, -1).transpose(1, 2)


class WhisperBlock(nn.Module):
    """The parameters of one layer of the `encoder` or the `decoder`."""

    def __init__(self, config: Config, half: str) -> None:
        super().__init__()
        width, wide = config["d_model"], config[f"{half}_ffn_dim"]
        heads = config[f"{half}_attention_heads"]
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn = WhisperAttention(width, heads)
        if half == "decoder":
            self.encoder_attn_layer_norm = nn.LayerNorm(width)
            self.encoder_attn = WhisperAttention(width, heads)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, wide), nn.Linear(wide, width)

    def mlp(self, x: Tensor) -> Any:
        return self.fc2(F.gelu(self.fc1(self.final_layer_norm(x))))


class WhisperEncoderModule(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config["d_model"]
        self.conv1 = nn.Conv1d(config["num_mel_bins"], width, 3)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2)
        self.embed_positions = nn.Embedding(config["max_source_positions"], width)
        self.layers: Any = nn.ModuleList(
            WhisperBlock(config, "encoder") for _ in range(config["encoder_layers"])
        )
        self.layer_norm = nn.LayerNorm(width)

    def forward(self, mel: Tensor, sources: Tensor, positions: Tensor, bias: Tensor) -> Any:
        """`mel` is `[rows, steps, bins]`. The rest are `[rows, frames]`, as in a `FrameLayout`."""
        x = F.gelu(_convolve(self.conv2, F.gelu(_convolve(self.conv1, mel))))
        x = x.gather(1, sources[..., None].expand(-1, -1, x.shape[2]))
        x, bias = x + self.embed_positions(positions), bias[:, None, None]
        for layer in self.layers:
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            x = x + attention(attention.queries(normed), *attention.keys_and_values(normed), bias)
            x = x + layer.mlp(x)
        return self.layer_norm(x)


class WhisperDecoderModule(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config["d_model"]
        self.embed_tokens = nn.Embedding(config["vocab_size"], width)
        self.embed_positions = nn.Embedding(config["max_target_positions"], width)
        self.layers: Any = nn.ModuleList(
            WhisperBlock(config, "decoder") for _ in range(config["decoder_layers"])
        )
        self.layer_norm = nn.LayerNorm(width)

    def forward(
        self,
        tokens: Tensor,
        positions: Tensor,
        self_kv: Tensor,
        self_bias: Tensor,
        cross_kv: Tensor,
        cross_bias: Tensor,
    ) -> tuple[Tensor, list[Heads]]:
        """Returns the hidden states, and each layer's cross-attention queries.

        The caches are `[layers, 2, rows, heads, length, head size]`. Attention reads them in
        place, as far as each bias reaches, and `self_kv` is written at `positions`.
        """
        x, queries = self.embed_tokens(tokens) + self.embed_positions(positions), []
        length, frames = self_bias.shape[-1], cross_bias.shape[-1]
        slots = positions[:, None, :, None].expand(-1, self_kv.shape[3], -1, self_kv.shape[5])
        for n, layer in enumerate(self.layers):
            attention, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            for kind, new in enumerate(attention.keys_and_values(normed)):
                self_kv[n, kind].scatter_(2, slots, new)
            x = x + attention(attention.queries(normed), *self_kv[n, ..., :length, :], self_bias)
            queries.append(layer.encoder_attn.queries(layer.encoder_attn_layer_norm(x)))
            x = x + layer.encoder_attn(queries[-1], *cross_kv[n, ..., :frames, :], cross_bias)
            x = x + layer.mlp(x)
        return x, queries

    def logits(self, hidden: Tensor) -> Tensor:
        return F.linear(self.layer_norm(hidden), self.embed_tokens.weight).float()


def _convolve(conv: nn.Conv1d, x: Tensor) -> Tensor:
    """Convolve `[rows, steps, channels]` as a matmul, since cuDNN plans anew for each shape."""
    windows = F.pad(x, (0, 0, 1, 1)).unfold(1, conv.kernel_size[0], conv.stride[0])
    return F.linear(windows.flatten(2), conv.weight.flatten(1), conv.bias)
