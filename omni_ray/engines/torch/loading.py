"""Loads a decoder's weights into a transformers model, for the torch engine."""

from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM

from omni_ray.engines.base import DecoderSpec
from omni_ray.errors import ConfigError
from omni_ray.runtime.device import Placement
from omni_ray.weights.formats import SCALES, is_weight
from omni_ray.weights.modules import load_module
from omni_ray.weights.safetensors import Weights, missing_tensors

# Their modules name each tensor as their checkpoints do. transformers renames the others' tensors.
SAME_NAMES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe")


def load_causal_lm(decoder: DecoderSpec, placement: Placement) -> Any:
    """The decoder on its device. Those of the common architectures have `model` and `lm_head`."""
    checkpoint, names = decoder.checkpoint, decoder.names
    if decoder.build:
        return load_module(decoder.build, checkpoint, names, placement)
    # `Weights` dequantises, so transformers must not expect quantised tensors.
    values = {key: value for key, value in decoder.config.items() if key != "quantization_config"}
    config = AutoConfig.for_model(**values)
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise ConfigError(f"transformers has no causal language model for {config.model_type}")
    weights = Weights(checkpoint, names, "pt")
    if config.model_type in SAME_NAMES and _has_usual_layout(weights):
        build: Any = AutoModelForCausalLM.from_config
        return load_module(lambda: build(config), checkpoint, names, placement)
    return _from_pretrained(config, weights, placement.dtype).to(placement.device)


def _has_usual_layout(weights: Weights) -> bool:
    """transformers also takes fused experts, and a tied embedding that is saved as the head."""
    is_fused = any(name.endswith(".experts.down_proj") for name in weights.stored_names)
    return "model.embed_tokens.weight" in weights and not is_fused


def _from_pretrained(config: Any, weights: Weights, dtype: torch.dtype) -> Any:
    """Let transformers rename and merge the tensors, on the host."""

    def read(name: str) -> Any:
        if not is_weight(name):
            return weights.raw(name)
        tensor = weights.stored(name)
        return tensor if weights.is_float(name) else tensor.to(dtype)

    names = weights.own_names()
    scales = {name + suffix for name in filter(is_weight, names) for suffix in SCALES}
    tensors = {name: read(name) for name in names if name not in scales}
    kind: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    model, report = kind.from_pretrained(
        None, config=config, state_dict=tensors, dtype=dtype, output_loading_info=True
    )
    if missing := report["missing_keys"]:
        weights.refuse_quantised(missing)
        raise missing_tensors(weights.model, missing)
    return model
