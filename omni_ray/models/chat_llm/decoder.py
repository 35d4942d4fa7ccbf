"""Finds the causal language model in a checkpoint, which may also have a vision tower."""

from collections.abc import Mapping
from typing import Any

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import DecoderSpec
from omni_ray.errors import ConfigError

# Our tensor prefixes, and each layout's: Qwen3.5's, and Gemma 3's.
LAYOUTS = (
    {"model.": "model.language_model.", "lm_head.": "lm_head."},
    {"model.": "language_model.model.", "lm_head.": "language_model.lm_head."},
)
VLLM_ARGS = {"language_model_only": True}


def is_causal_lm(config: Mapping[str, Any]) -> bool:
    return _is_named(config, "ForCausalLM", "LMHeadModel")


def is_vision_lm(config: Mapping[str, Any]) -> bool:
    """Whether it is a decoder with a vision tower. Speech and encoder-decoder models are not."""
    text = config.get("text_config")
    if not (isinstance(text, dict) and config.get("vision_config")):
        return False
    has_encoder = config.get("is_encoder_decoder") or text.get("is_encoder_decoder")
    return _is_named(config, "ForConditionalGeneration") and not has_encoder


def text_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """A vision LM's text config, with the defaults that its config.json leaves out."""
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    values = checkpoint.json("config.json")
    if (kind := values.get("model_type")) in CONFIG_MAPPING:
        whole: Any = CONFIG_MAPPING[str(kind)].from_dict(values)
        text: dict[str, Any] = whole.text_config.to_dict()
        if text["model_type"] in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
            tied = text.get("tie_word_embeddings") or getattr(whole, "tie_word_embeddings", False)
            return text | {"tie_word_embeddings": bool(tied)}
    raise ConfigError(f"transformers cannot run the text model of '{checkpoint.name}' ({kind})")


def decoder_of(checkpoint: Checkpoint) -> DecoderSpec:
    from omni_ray.weights.safetensors import Weights

    config = checkpoint.json("config.json")
    if not is_vision_lm(config):
        return DecoderSpec(checkpoint, config)
    text = text_config(checkpoint)
    for names in LAYOUTS:
        if "model.embed_tokens.weight" in (weights := Weights(checkpoint, names)):
            # The outer config and the text's may disagree on this. A saved head settles it.
            text["tie_word_embeddings"] &= "lm_head.weight" not in weights
            return DecoderSpec(checkpoint, text, names, vllm_args=VLLM_ARGS)
    expected = " or ".join(f"{names['model.']}embed_tokens.weight" for names in LAYOUTS)
    raise ConfigError(f"'{checkpoint.name}' lacks the tensor {expected}")


def _is_named(config: Mapping[str, Any], *endings: str) -> bool:
    return any(str(name).endswith(endings) for name in config.get("architectures") or ())
