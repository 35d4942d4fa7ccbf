"""Whisper large-v3-turbo. The tiny size keeps its vocabulary, which tells the generation."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import WhisperConfig, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from benchmarks.gpu_check.checkpoints import Size
from benchmarks.gpu_check.checkpoints.tokenizers import write_vocabulary
from benchmarks.gpu_check.checkpoints.weights import RandomWeights, shapes_of
from omni_ray.checkpoint import Checkpoint

SIZES: dict[Size, dict[str, int]] = {
    "full": {"width": 1280, "heads": 20, "encoder": 32, "decoder": 4},
    "tiny": {"width": 32, "heads": 2, "encoder": 1, "decoder": 2},
}
END = 50_257  # the first control token
TASKS = ("translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps")
CONTROLS = ("endoftext", "startoftranscript", *list(LANGUAGES)[:100], *TASKS)
TIMESTAMPS = 1501


def write(folder: Path, size: Size, device: torch.device) -> Checkpoint:
    write_vocabulary(folder, END)
    added = {
        END + n: {"content": f"<|{name}|>", "special": True} for n, name in enumerate(CONTROLS)
    }
    tokenizer = {"tokenizer_class": "WhisperTokenizer", "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    sizes = SIZES[size]
    settings: dict[str, Any] = {f"{name}_token_id": END for name in ("bos", "eos", "pad")}
    for half in ("encoder", "decoder"):
        settings[f"{half}_layers"] = sizes[half]
        settings[f"{half}_attention_heads"] = sizes["heads"]
        settings[f"{half}_ffn_dim"] = 4 * sizes["width"]
    config = WhisperConfig(
        vocab_size=END + len(CONTROLS) + TIMESTAMPS,
        num_mel_bins=128,
        d_model=sizes["width"],
        decoder_start_token_id=END + 1,
        **settings,
    )
    config.save_pretrained(folder)
    generation = {"alignment_heads": [[sizes["decoder"] - 1, head] for head in range(2)]}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    weights = RandomWeights(device, {"model.decoder.embed_tokens.weight": END})
    return weights.checkpoint(folder, shapes_of(lambda: WhisperForConditionalGeneration(config)))
