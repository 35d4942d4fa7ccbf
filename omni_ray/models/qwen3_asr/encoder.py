"""Qwen3-ASR's encoder stage: windows of audio in, embeddings for the thinker out."""

import numpy as np
import torch
from transformers import Qwen3ASREncoder, Qwen3ASREncoderConfig
from transformers.activations import ACT2FN

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import EngineOptions
from omni_ray.models.common.audio_tower import BLOCK_FRAMES, AudioTower
from omni_ray.models.qwen3_asr.layout import AsrLayout
from omni_ray.payload import Array
from omni_ray.runtime.device import Placement
from omni_ray.stages import Runtime
from omni_ray.weights.modules import load_module


class AsrEncoder(AudioTower):
    shortest = 8000

    def __init__(
        self, checkpoint: Checkpoint, layout: AsrLayout, options: EngineOptions, runtime: Runtime
    ) -> None:
        config = Qwen3ASREncoderConfig(**layout.audio)
        self._placement = Placement.of(runtime, options.precision_on(runtime))
        self._parts = load_module(
            lambda: build_tower(config), checkpoint, layout.names, self._placement
        )
        self._activation = ACT2FN[config.activation_function]
        super().__init__(config, runtime)

    def embed(self, mels: list[Array]) -> torch.Tensor:
        frames = np.array([mel.shape[1] for mel in mels])
        padded = frames.max() + -frames.max() % BLOCK_FRAMES
        batch = np.stack([np.pad(mel, ((0, 0), (0, padded - mel.shape[1]))) for mel in mels])
        mask = self._placement.tensor(np.arange(padded) < frames[:, None])
        features, windows = self._placement.floats(batch), self.attention_windows(mels)
        hidden = self._parts.tower(features, mask, cu_seqlens=windows).last_hidden_state
        rows: torch.Tensor = self._parts.second(self._activation(self._parts.first(hidden)))
        return rows


def build_tower(config: Qwen3ASREncoderConfig) -> torch.nn.Module:
    """The audio tower and its two-layer projector."""
    tower, width = Qwen3ASREncoder(config), config.d_model
    first, second = torch.nn.Linear(width, width), torch.nn.Linear(width, config.output_dim)
    return torch.nn.ModuleDict({"tower": tower, "first": first, "second": second})
