"""The sizes of Whisper's decoder that its runners and its memory plan share."""

from dataclasses import dataclass

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.whisper.padding import FRAME_BUCKETS

CONTEXT = 448  # tokens
POOL_FRAMES = FRAME_BUCKETS[-1]


@dataclass(frozen=True)
class WhisperDecoderSizes:
    layers: int
    heads: int
    head_size: int
    alignment_heads: list[tuple[int, int]]  # the layer and head of each that times the words

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "WhisperDecoderSizes":
        config = checkpoint.json("config.json")
        layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
        named = checkpoint.optional_json("generation_config.json").get("alignment_heads") or ()
        # A fine-tune with fewer layers may still list its parent's.
        present = [(layer, head) for layer, head in named if layer < layers and head < heads]
        late = [(layer, head) for layer in range(layers // 2, layers) for head in range(heads)]
        return cls(layers, heads, config["d_model"] // heads, present or late)

    @property
    def row_values(self) -> int:
        """The floats that one window takes in the torch engine's pool."""
        kv = self.layers * 2 * self.heads * (CONTEXT + POOL_FRAMES)
        return (kv + len(self.alignment_heads) * CONTEXT) * self.head_size + POOL_FRAMES
