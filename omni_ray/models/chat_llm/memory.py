"""A chat LLM's memory, from its config.json."""

from typing import Any

from transformers import CONFIG_MAPPING, AutoModelForCausalLM

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import EngineOptions
from omni_ray.models.common.memory import engine_memory
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.weights.formats import quantization_config


def memory(checkpoint: Checkpoint, options: EngineOptions, runtime: Runtime) -> MemoryNeeds | None:
    whole = checkpoint.json("config.json")
    whole.pop("quantization_config", None)
    if whole.get("model_type") not in CONFIG_MAPPING:  # vLLM knows more architectures
        return None
    config = CONFIG_MAPPING[whole["model_type"]].from_dict(whole).get_text_config()
    build: Any = AutoModelForCausalLM.from_config
    quantization = quantization_config(checkpoint)
    return engine_memory(lambda: build(config), config, options, runtime, quantization)
