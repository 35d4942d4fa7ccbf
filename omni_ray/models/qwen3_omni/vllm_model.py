"""vLLM's Qwen3-Omni thinker, fed from our encoder stage. vLLM's workers import this.

vLLM's own class takes audio only as spectrograms, and would run its own towers.
"""

from typing import Any

import torch
from vllm.model_executor.models import qwen3_omni_moe_thinker

from omni_ray.engines.vllm.hidden_states import STATE_LAYER, capture


class EmbeddedThinker(qwen3_omni_moe_thinker.Qwen3OmniMoeThinkerForConditionalGeneration):
    """Takes embeddings and M-RoPE positions as they are, from each multimodal item."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        if (layer := vllm_config.additional_config.get(STATE_LAYER)) is not None:
            self.set_aux_hidden_state_layers((layer,))
        self._gives_states = layer is not None

    def forward(self, input_ids: Any, positions: Any, *args: Any, **options: Any) -> Any:
        """Run the compiled decoder, and pass on the hidden states that the talker reads."""
        output = super().forward(input_ids, positions, *args, **options)
        if self._gives_states:
            output, (states,) = output
            capture(states)
        return output

    def embed_multimodal(self, **items: Any) -> list[torch.Tensor]:
        return list(items["rows"])

    def get_mrope_input_positions(
        self, input_tokens: list[int], mm_features: list[Any]
    ) -> tuple[torch.Tensor, int]:
        positions, done, following = torch.empty(3, len(input_tokens), dtype=torch.long), 0, 0
        for feature in sorted(mm_features, key=lambda feature: feature.mm_position.offset):
            start, own = feature.mm_position.offset, feature.data["positions"].data
            positions[:, done:start] = following + torch.arange(start - done)
            done = start + feature.mm_position.length
            positions[:, start:done], following = own[:, :-1], int(own[0, -1])
        positions[:, done:] = following + torch.arange(len(input_tokens) - done)
        return positions, following - done
