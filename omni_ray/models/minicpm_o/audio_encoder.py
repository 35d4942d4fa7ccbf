"""Whisper's encoder for streaming: each second attends to itself and to all before it."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, gelu, scaled_dot_product_attention
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from omni_ray.engines.torch.growing_cache import SequenceKVCache
from omni_ray.media.mel import FFT, HOP, SAMPLE_RATE, log_mel, log_power, scaled
from omni_ray.models.minicpm_o.layout import ROWS_PER_SECOND, MiniConfig
from omni_ray.models.minicpm_o.weights import Projector
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement

FRAMES, STATES = 100, 50  # mel frames and encoder positions in a second
EXTRA = 2  # frames on each side of a second, for the convolutions
LEAD = 560  # samples of silence before a stream, so that those frames need no later audio
REACH = LEAD + EXTRA * HOP + FFT // 2  # samples of the second before
# The log-mel's floor follows the peak of the last 20 to 30 s, once there are five seconds.
FIXED_FLOOR_SECONDS, LONGEST_PEAK, PEAK_STEP = 4, 29, 10


@dataclass
class AudioStreamState:
    """The streaming state of a conversation. `peaks` has each recent second's log-mel peak."""

    second: int = 0
    tail: Array = field(default_factory=lambda: np.zeros(REACH, np.float32))
    peaks: list[float] = field(default_factory=list)
    cache: SequenceKVCache = field(default_factory=SequenceKVCache)

    def mel(self, audio: Array, bins: int) -> Array:
        """Advance by a second, and return its mel frames with `EXTRA` on each side."""
        # The makers' buffer ends at a whole hop. Its last frame counts only towards the peak.
        buffer = np.concatenate([self.tail, audio[: -(LEAD % HOP)]])
        buffer = np.pad(buffer, (0, FFT // 2 - HOP), "reflect")
        frames = log_power(buffer, bins)[:, 0 if self.second else EXTRA :]
        if len(self.peaks) == LONGEST_PEAK:
            del self.peaks[:PEAK_STEP]
        self.peaks.append(float(frames[:, -FRAMES - EXTRA - 1 : -EXTRA - 1].max()))
        peak = max(*self.peaks, frames.max()) if self.second >= FIXED_FLOOR_SECONDS else -math.inf
        self.second, self.tail = self.second + 1, audio[-REACH:]
        return scaled(frames[:, :-1], peak)


class StreamingWhisper(nn.Module):
    """Turns audio into the thinker's embeddings, ten rows a second."""

    def __init__(self, config: MiniConfig) -> None:
        super().__init__()
        whisper = WhisperConfig(**config.audio_config)
        self.apm: Any = WhisperEncoder(whisper)
        self.audio_projection_layer = Projector(whisper.d_model, config.hidden_size)
        self.bins: int = whisper.num_mel_bins
        self.longest: int = whisper.max_source_positions // STATES  # seconds
        # The seconds after which a stream's KV cache starts afresh, since the positions run out.
        self.period: int = math.ceil((whisper.max_source_positions - STATES - EXTRA) / STATES)

    def clip(self, audio: Array) -> Tensor:
        """Encode a whole clip of up to `longest` seconds."""
        frames = max(math.ceil(len(audio) / HOP), FRAMES // ROWS_PER_SECOND)
        mel = log_mel(audio, self.bins, self.longest * SAMPLE_RATE)[:, :frames]
        return self.rows(self.states(mel), SequenceKVCache())

    def second(self, stream: AudioStreamState, audio: Array) -> Tensor:
        """Encode a stream's next second."""
        if stream.second % self.period == 0:
            stream.cache = SequenceKVCache()
        return self.rows(self.states(stream.mel(audio, self.bins))[-STATES - 1 : -1], stream.cache)

    def states(self, mel: Array) -> Tensor:
        weight = self.apm.conv1.weight
        x = Placement(weight.device, weight.dtype).floats(mel)
        return gelu(self.apm.conv2(gelu(self.apm.conv1(x)))).T

    def rows(self, x: Tensor, cache: SequenceKVCache) -> Tensor:
        """Run the transformer on the convolutions' `states`, then project and pool."""
        positions = torch.arange(cache.length + len(x), device=x.device)
        new = positions[cache.length :]
        mask = positions // STATES <= new[:, None] // STATES
        x = x + self.apm.embed_positions.weight[new]
        for number, layer in enumerate(self.apm.layers):
            attn, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            qkv = attn.q_proj(normed), attn.k_proj(normed), attn.v_proj(normed)
            query, key, value = (t.view(len(x), attn.num_heads, -1).transpose(0, 1) for t in qkv)
            keys, values = cache.extended(number, torch.stack([key, value])).chunk(2)
            mixed = scaled_dot_product_attention(query[None], keys, values, mask)[0]
            x = x + attn.out_proj(mixed.transpose(0, 1).flatten(1))
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        cache.length += len(x)
        projected = self.audio_projection_layer(self.apm.layer_norm(x))
        return avg_pool1d(projected.T, STATES // ROWS_PER_SECOND).T
