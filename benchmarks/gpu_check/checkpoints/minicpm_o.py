"""MiniCPM-o 4.5."""

import json
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu_check.checkpoints import Size
from benchmarks.gpu_check.checkpoints.speech import CODES, HIFT_GAINS, write_graphs
from benchmarks.gpu_check.checkpoints.tokenizers import ORDINARY, TINY_VOCABULARY, write_tokenizer
from benchmarks.gpu_check.checkpoints.weights import RandomWeights, shapes_of
from omni_ray.checkpoint import Checkpoint
from omni_ray.config import merge_patch
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.shapes import HiftShape, PitchShape
from omni_ray.models.minicpm_o import llm
from omni_ray.models.minicpm_o.audio_encoder import StreamingWhisper
from omni_ray.models.minicpm_o.flow import MiniFlow
from omni_ray.models.minicpm_o.layout import ASSETS, MiniLayout
from omni_ray.models.minicpm_o.speech_lm import MiniSpeechLm
from omni_ray.models.minicpm_o.vision_encoder import VisionEncoder

NAMES = (
    "<image> </image> <slice> </slice> <image_id> </image_id> <unit> </unit> <|audio|> <unk> "
    "<|tts_bos|> <|tts_eos|> <|tts_pad|> <|listen|> <|speak|> <|turn_eos|> <|chunk_eos|> "
    "<|chunk_tts_eos|>"
)
TEMPLATE = """\
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}
{%- if enable_thinking is false %}{{ 'thought\\n' }}{% endif %}
{%- if use_tts_template %}<|tts_bos|>{% endif %}
{%- endif %}"""
LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TINY: dict[str, Any] = {
    "model_type": "minicpmo",
    "version": "4.5",
    "auto_map": {"AutoConfig": "configuration_minicpmo.MiniCPMOConfig"},
    **LAYERS,
    "hidden_size": 128,
    "head_dim": 16,
    "num_key_value_heads": 1,
    "vocab_size": TINY_VOCABULARY,
    "rope_theta": 1_000_000,
    "rope_scaling": None,
    "tie_word_embeddings": False,
    "query_num": 4,
    "drop_vision_last_layer": False,
    "slice_config": {"max_slice_nums": 1, "scale_resolution": 56},
    "vision_config": {**LAYERS, "hidden_size": 32, "image_size": 140, "patch_size": 14},
    "audio_config": {
        "d_model": 32,
        "encoder_layers": 2,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 128,
    },
    "tts_config": {
        **LAYERS,
        "llm_dim": 128,
        "hidden_size": 32,
        "num_key_value_heads": 2,
        "num_audio_tokens": CODES + 1,
        "num_text_tokens": TINY_VOCABULARY,
        "audio_bos_token_id": 380,
        "text_eos_token_id": 381,
        "normalize_projected_hidden": True,
        "attention_type": "full_attention",
    },
}
FULL = merge_patch(
    TINY,
    {
        "hidden_size": 4096,
        "intermediate_size": 12_288,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 151_748,
        "query_num": 64,
        "slice_config": {"scale_resolution": 448},
        "vision_config": {
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_hidden_layers": 27,
            "num_attention_heads": 16,
            "image_size": 980,
        },
        "audio_config": {
            "d_model": 1024,
            "encoder_layers": 24,
            "encoder_attention_heads": 16,
            "encoder_ffn_dim": 4096,
        },
        "tts_config": {
            "llm_dim": 4096,
            "hidden_size": 768,
            "intermediate_size": 3072,
            "num_hidden_layers": 20,
            "num_attention_heads": 12,
            "num_key_value_heads": 12,
            "num_text_tokens": 152_064,
            "audio_bos_token_id": 151_687,
            "text_eos_token_id": 151_692,
        },
    },
)
CONFIGS: dict[Size, dict[str, Any]] = {"full": FULL, "tiny": TINY}
FLOW = """\
flow: !new:cosyvoice2.flow.flow.CausalMaskedDiffWithXvec
  input_size: {width}
  vocab_size: 6561
  encoder: !new:cosyvoice2.transformer.upsample_encoder_v2.UpsampleConformerEncoderV2
    {{input_size: {width}, output_size: {width}, {conformer}}}
  decoder: !new:cosyvoice2.flow.flow_matching.CausalConditionalCFM
    estimator: !new:cosyvoice2.flow.decoder_dit.DiT
      {{in_channels: 320, out_channels: 80, {dit}}}
"""
FLOWS: dict[Size, dict[str, Any]] = {
    "full": {
        "width": 512,
        "conformer": "num_blocks: 6, num_up_blocks: 4, linear_units: 2048, attention_heads: 8",
        "dit": "mlp_ratio: 4.0, depth: 16, num_heads: 8, head_dim: 64, hidden_size: 512",
    },
    "tiny": {
        "width": 32,
        "conformer": "num_blocks: 2, num_up_blocks: 1, linear_units: 48",
        "dit": "mlp_ratio: 1.0, depth: 1, num_heads: 2, head_dim: 8, hidden_size: 24",
    },
}
HIFTS: dict[Size, HiftShape] = {
    "full": HiftShape(),
    "tiny": HiftShape(base_channels=16, f0_predictor=PitchShape(cond_channels=24)),
}


def write_configs(folder: Path, size: Size, **flow: str) -> tuple[Any, MiniLayout]:
    """Write all but the weights. Returns the tokenizer too."""
    tokenizer = write_tokenizer(folder, dict(enumerate(NAMES.split(), 32)), ORDINARY[size])
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    del settings["extra_special_tokens"]
    settings |= {
        "tokenizer_class": "MiniCPMOTokenizerFast",
        "auto_map": {"AutoTokenizer": ["tokenization_minicpmo_fast.MiniCPMOTokenizerFast", None]},
        "unk_token": "<unk>",
        "chat_template": TEMPLATE,
        "bad_token_ids": tokenizer.encode("xyz"),
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps(CONFIGS[size]))
    (assets := folder / ASSETS).mkdir(parents=True)
    (assets / "flow.yaml").write_text(FLOW.format(**FLOWS[size] | flow))
    for pickle in ("flow.pt", "hift.pt"):
        (assets / pickle).touch()
    write_graphs(assets, "speech_tokenizer_v2_25hz.onnx")
    return tokenizer, MiniLayout(Checkpoint.locate(str(folder)))


def write(folder: Path, size: Size, device: torch.device) -> Checkpoint:
    tokenizer, layout = write_configs(folder, size)
    heads = {
        "llm.lm_head.weight": tokenizer.vocab_size,
        "tts.head_code.0.parametrizations.weight.original0": CODES,
    }
    weights = RandomWeights(device, heads, HIFT_GAINS)
    weights.write_pickle(folder / ASSETS / "flow.pt", lambda: MiniFlow(layout.flow))
    weights.write_pickle(folder / ASSETS / "hift.pt", lambda: Hift(HIFTS[size], causal=False))
    shapes = (
        shapes_of(lambda: StreamingWhisper(layout.config))
        | shapes_of(lambda: VisionEncoder(layout.config))
        | shapes_of(lambda: llm.build(CONFIGS[size]), "llm.")
        | shapes_of(lambda: MiniSpeechLm(layout.config.tts_config), "tts.")
    )
    return weights.checkpoint(folder, shapes)
