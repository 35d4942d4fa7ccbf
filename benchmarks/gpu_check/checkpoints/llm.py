"""Qwen3-4B."""

from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3Config, Qwen3ForCausalLM

from benchmarks.gpu_check.checkpoints import Size
from benchmarks.gpu_check.checkpoints.qwen3_asr import FULL_TEXT, TINY_TEXT
from benchmarks.gpu_check.checkpoints.qwen3_omni import TEMPLATE
from benchmarks.gpu_check.checkpoints.tokenizers import ORDINARY, write_tokenizer
from benchmarks.gpu_check.checkpoints.weights import RandomWeights, shapes_of
from omni_ray.checkpoint import Checkpoint

FULL = FULL_TEXT | {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "max_position_embeddings": 40_960,
}
SIZES: dict[Size, dict[str, Any]] = {"full": FULL, "tiny": TINY_TEXT}


def write(folder: Path, size: Size, device: torch.device) -> Checkpoint:
    tokenizer = write_tokenizer(folder, {}, ORDINARY[size])
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    config = Qwen3Config.from_dict(SIZES[size] | {"architectures": ["Qwen3ForCausalLM"]})
    config.save_pretrained(folder)
    weights = RandomWeights(device, {"model.embed_tokens.weight": tokenizer.vocab_size})
    return weights.checkpoint(folder, shapes_of(lambda: Qwen3ForCausalLM(config)))
