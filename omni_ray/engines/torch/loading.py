"""Loads a decoder's weights into a transformers model, for the torch engine."""

from typing import Any

from transformers import AutoConfig, AutoModelForCausalLM

from omni_ray.checkpoint import SHARD_INDEX
from omni_ray.engines.base import DecoderSpec
from omni_ray.runtime.device import Placement
from omni_ray.weights.modules import load_module
from omni_ray.weights.safetensors import missing_tensors

# Their modules name each tensor as their checkpoints do. transformers renames the others' tensors.
SAME_NAMES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe")


def load_causal_lm(decoder: DecoderSpec, placement: Placement) -> Any:
    """The decoder on its device. Those of the common architectures have `model` and `lm_head`."""
    checkpoint = decoder.checkpoint
    if decoder.build or decoder.config["model_type"] in SAME_NAMES:
        build = decoder.build or (lambda: _from_config(decoder))
        return load_module(build, checkpoint, decoder.names, placement)
    folder = checkpoint.gather([SHARD_INDEX, *checkpoint.safetensors()])
    loaded: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=placement.dtype, output_loading_info=True, trust_remote_code=False
    )
    model, report = loaded
    if report["missing_keys"]:
        raise missing_tensors(checkpoint.name, report["missing_keys"])
    return model.to(placement.device)


def _from_config(decoder: DecoderSpec) -> Any:
    config = AutoConfig.for_model(**decoder.config)
    return AutoModelForCausalLM.from_config(config, trust_remote_code=False)
