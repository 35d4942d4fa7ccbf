"""Qwen3-Omni-30B-A3B-Instruct."""

import copy
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3OmniMoeConfig, Qwen3OmniMoeForConditionalGeneration

from benchmarks.gpu_check.checkpoints import Size
from benchmarks.gpu_check.checkpoints.qwen3_asr import TINY_AUDIO
from benchmarks.gpu_check.checkpoints.tokenizers import ORDINARY, TINY_VOCABULARY, write_tokenizer
from benchmarks.gpu_check.checkpoints.weights import RandomWeights, shapes_of
from omni_ray.checkpoint import Checkpoint
from omni_ray.config import merge_patch

TEMPLATE = """\
{%- for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}
{%- if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}
{%- if part.type == 'text' %}{{ part.text }}
{%- elif part.type == 'audio' %}<|audio_start|><|audio_pad|><|audio_end|>
{%- else %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>{% endif %}
{%- endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' }}"""
PICTURES = {
    "patch_size": 16,
    "merge_size": 2,
    "temporal_patch_size": 2,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
    "min_pixels": 3136,
    "max_pixels": 1280 * 32 * 32,
}
LAYERS = {
    "intermediate_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
}
ROPE = {
    "rope_type": "default",
    "rope_theta": 100.0,
    "mrope_section": [6, 5, 5],
    "mrope_interleaved": True,
}
EXPERTS: dict[str, Any] = LAYERS | {
    "moe_intermediate_size": 32,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "norm_topk_prob": True,
    "tie_word_embeddings": False,
    "rope_parameters": ROPE,
    "max_position_embeddings": 4096,
}
TINY: dict[str, Any] = {
    "thinker_config": {
        "audio_config": TINY_AUDIO,
        "vision_config": {
            "depth": 3,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_heads": 2,
            "out_hidden_size": 64,
            "num_position_embeddings": 16,
            "image_size": 64,
            "apply_vit_abs_pos_embed": True,
            "deepstack_visual_indexes": [0, 1],
        },
        "text_config": EXPERTS
        | {"vocab_size": TINY_VOCABULARY, "hidden_size": 64, "num_hidden_layers": 4},
    },
    "talker_config": {
        "text_config": EXPERTS
        | {
            "vocab_size": 64 + 1024,
            "hidden_size": 48,
            "num_hidden_layers": 2,
            "shared_expert_intermediate_size": 32,
        },
        "code_predictor_config": LAYERS
        | {"vocab_size": 64, "hidden_size": 48, "num_hidden_layers": 2, "num_code_groups": 4},
        "num_code_groups": 4,
        "thinker_hidden_size": 64,
        "accept_hidden_layer": 3,
        "spatial_merge_size": 2,
    },
    "code2wav_config": {
        "codebook_size": 64,
        "num_quantizers": 4,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "num_hidden_layers": 2,
        "sliding_window": 12,
        "decoder_dim": 64,
    },
}
FULL_EXPERTS = {
    "head_dim": 128,
    "num_experts": 128,
    "max_position_embeddings": 65_536,
    "rope_parameters": {"rope_theta": 1e6, "mrope_section": [24, 20, 20]},
}
FULL = merge_patch(
    TINY,
    {
        "thinker_config": {
            "audio_config": {
                "d_model": 1280,
                "encoder_layers": 32,
                "encoder_attention_heads": 20,
                "encoder_ffn_dim": 5120,
                "downsample_hidden_size": 480,
                "output_dim": 2048,
            },
            "vision_config": {
                "depth": 27,
                "hidden_size": 1152,
                "intermediate_size": 4304,
                "num_heads": 16,
                "out_hidden_size": 2048,
                "num_position_embeddings": 2304,
                "image_size": 768,
                "deepstack_visual_indexes": [8, 16, 24],
            },
            "text_config": FULL_EXPERTS
            | {
                "vocab_size": 152_064,
                "hidden_size": 2048,
                "num_hidden_layers": 48,
                "num_attention_heads": 32,
                "num_key_value_heads": 4,
                "moe_intermediate_size": 768,
                "num_experts_per_tok": 8,
            },
        },
        "talker_config": {
            "text_config": FULL_EXPERTS
            | {
                "vocab_size": 3072,
                "hidden_size": 1024,
                "intermediate_size": 2048,
                "num_hidden_layers": 20,
                "num_attention_heads": 16,
                "moe_intermediate_size": 384,
                "num_experts_per_tok": 6,
                "shared_expert_intermediate_size": 768,
            },
            "code_predictor_config": {
                "vocab_size": 2048,
                "hidden_size": 1024,
                "intermediate_size": 3072,
                "num_hidden_layers": 5,
                "num_attention_heads": 16,
                "num_key_value_heads": 8,
                "head_dim": 128,
                "num_code_groups": 16,
            },
            "num_code_groups": 16,
            "thinker_hidden_size": 2048,
            "accept_hidden_layer": 24,
        },
        "code2wav_config": {
            "codebook_size": 2048,
            "num_quantizers": 16,
            "hidden_size": 1024,
            "intermediate_size": 3072,
            "num_attention_heads": 16,
            "num_key_value_heads": 16,
            "num_hidden_layers": 8,
            "sliding_window": 72,
            "decoder_dim": 1536,
        },
    },
)
SIZES: dict[Size, dict[str, Any]] = {"full": FULL, "tiny": TINY}
# After the talker's codes.
CONTROLS = {
    "pad": 100,
    "bos": 101,
    "eos_token": 102,
    "nothink": 107,
    "think_bos": 108,
    "think_eos": 109,
}
SPEAKERS = {"chelsie": 253, "ethan": 254, "aiden": 255}
GAINS = {
    # With larger layers, all tokens would come to pick the same experts, or a swap of two experts
    # by rounding would change everything after it.
    r"^(thinker|talker)\.model\..*o_proj": 0.2,
    r"^(thinker|talker)\.model\..*down_proj": 0.15,
    r"mlp\.gate\.weight": 2,
    r"^code2wav\.decoder\.(.*conv2|6\.conv)": 0.3,  # or the audio would clip
}


def settings(size: Size, id: Callable[[str], int]) -> dict[str, Any]:
    """The config, with the tokenizer's ids in it."""
    media = {f"{kind}_token_id": id(f"<|{kind}_pad|>") for kind in ("audio", "image", "video")}
    for name in ("audio_start", "audio_end", "vision_start", "vision_end"):
        media[f"{name}_token_id"] = id(f"<|{name}|>")
    media["position_id_per_seconds"] = 13
    codes = SIZES[size]["code2wav_config"]["codebook_size"]
    talker = {f"codec_{name}_id": codes + n for name, n in CONTROLS.items()}
    speakers = {name: codes + n for name, n in SPEAKERS.items()}
    ids = {
        "thinker_config": media,
        "talker_config": {**media, **talker, "speaker_id": speakers},
        **{f"{name}_token_id": id(f"<|{name}|>") for name in ("im_start", "im_end")},
        **{f"{name}_token_id": id(name) for name in ("system", "user", "assistant")},
        "tts_pad_token_id": id("<tts_pad>"),
        "tts_bos_token_id": id("<tts_text_bos>"),
        "tts_eos_token_id": id("<tts_text_eod>"),
    }
    return merge_patch(copy.deepcopy(SIZES[size]), ids)


def write_configs(folder: Path, size: Size) -> tuple[Any, Any]:
    """Write all but the weights. Returns the tokenizer and the config."""
    tokenizer = write_tokenizer(folder, {32: "<|audio_pad|>"}, ORDINARY[size])
    config = Qwen3OmniMoeConfig(**settings(size, tokenizer.convert_tokens_to_ids))
    config.save_pretrained(folder)
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    kinds = {
        "processor_class": "Qwen3OmniMoeProcessor",
        "image_processor_type": "Qwen2VLImageProcessor",
        "feature_extractor_type": "WhisperFeatureExtractor",
        "feature_size": 128,
    }
    (folder / "preprocessor_config.json").write_text(json.dumps(PICTURES | kinds))
    return tokenizer, config


def write(folder: Path, size: Size, device: torch.device) -> Checkpoint:
    tokenizer, config = write_configs(folder, size)
    heads = {
        "thinker.lm_head.weight": tokenizer.vocab_size,
        "talker.codec_head.weight": config.code2wav_config.codebook_size,
    }
    shapes = shapes_of(lambda: Qwen3OmniMoeForConditionalGeneration(config))
    return RandomWeights(device, heads, GAINS).checkpoint(folder, shapes)
