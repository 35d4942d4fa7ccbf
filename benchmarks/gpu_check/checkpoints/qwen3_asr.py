"""Qwen3-ASR-1.7B, in transformers' layout."""

from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3ASRConfig, Qwen3ASRForConditionalGeneration

from benchmarks.gpu_check.checkpoints import Size
from benchmarks.gpu_check.checkpoints.tokenizers import ORDINARY, TINY_VOCABULARY, write_tokenizer
from benchmarks.gpu_check.checkpoints.weights import RandomWeights, shapes_of
from omni_ray.checkpoint import Checkpoint

TINY_AUDIO: dict[str, Any] = {
    "d_model": 32,
    "encoder_layers": 2,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
    "downsample_hidden_size": 8,
    "output_dim": 64,
    "num_mel_bins": 128,
    "n_window": 50,
    "n_window_infer": 800,
}
TINY_TEXT: dict[str, Any] = {
    "model_type": "qwen3",
    "vocab_size": TINY_VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
}
FULL_AUDIO = TINY_AUDIO | {
    "d_model": 1024,
    "encoder_layers": 24,
    "encoder_attention_heads": 16,
    "encoder_ffn_dim": 4096,
    "downsample_hidden_size": 480,
    "output_dim": 2048,
}
FULL_TEXT = TINY_TEXT | {
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 65_536,
}
SIZES = {"full": (FULL_AUDIO, FULL_TEXT), "tiny": (TINY_AUDIO, TINY_TEXT)}


def write_configs(folder: Path, size: Size) -> tuple[Any, Any]:
    """Write all but the weights. Returns the tokenizer and the config."""
    tokenizer = write_tokenizer(folder, {33: "<|audio_pad|>", 61: "<asr_text>"}, ORDINARY[size])
    ends = tokenizer.convert_tokens_to_ids(["<|endoftext|>", "<|im_end|>"])
    audio, text = SIZES[size]
    config = Qwen3ASRConfig(
        audio_config=dict(audio),
        text_config=dict(text),
        audio_token_id=tokenizer.convert_tokens_to_ids("<|audio_pad|>"),
        eos_token_id=ends,
        pad_token_id=ends[0],
    )
    config.save_pretrained(folder)
    return tokenizer, config


def write(folder: Path, size: Size, device: torch.device) -> Checkpoint:
    tokenizer, config = write_configs(folder, size)
    heads = {"model.language_model.embed_tokens.weight": tokenizer.vocab_size}
    shapes = shapes_of(lambda: Qwen3ASRForConditionalGeneration(config))
    return RandomWeights(device, heads).checkpoint(folder, shapes)
