"""vLLM's Qwen3-Omni thinker, fed from our encoder stage. vLLM's workers import this.

vLLM's own class takes audio only as spectrograms, and would run its own towers.
"""

from typing import Any

import torch
from vllm.model_executor.models.qwen3_omni_moe_thinker import (
    Qwen3OmniMoeThinkerForConditionalGeneration,
)


class EmbeddedThinker(Qwen3OmniMoeThinkerForConditionalGeneration):
    def embed_multimodal(self, **items: Any) -> list[torch.Tensor]:
        return list(items["rows"])

    def get_mrope_input_positions(
        self, input_tokens: list[int], mm_features: list[Any]
    ) -> tuple[torch.Tensor, int]:
        positions, done, following = torch.empty(3, len(input_tokens), dtype=torch.long), 0, 0
        for feature in sorted(mm_features, key=lambda feature: feature.mm_position.offset):
            start, given = feature.mm_position.offset, feature.data["positions"].data
            positions[:, done:start] = following + torch.arange(start - done)
            done = start + given.shape[1]
            positions[:, start:done] = given
            following = int(positions[:, :done].max()) + 1
        positions[:, done:] = following + torch.arange(len(input_tokens) - done)
        return positions, following - done
