"""The memory of each of Qwen3-ASR's stages, from its config.json."""

from transformers import Qwen3ASREncoderConfig, Qwen3Config, Qwen3ForCausalLM

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import EngineOptions
from omni_ray.models.common.memory import engine_memory, float_bytes, weight_bytes
from omni_ray.models.qwen3_asr.encoder import build_tower
from omni_ray.models.qwen3_asr.layout import AsrLayout
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import GIB, MemoryNeeds
from omni_ray.weights.formats import quantization_config

WINDOW_TOKENS = 512  # 30 s of audio, and its transcript
TOWER_WORKING = GIB  # the first convolutions, over a batch of windows


def memory(
    checkpoint: Checkpoint, layout: AsrLayout, options: EngineOptions, runtime: Runtime
) -> MemoryNeeds | None:
    if runtime.stage == "encoder":
        audio = Qwen3ASREncoderConfig(**layout.audio)
        each = float_bytes(options.precision_on(runtime))
        return MemoryNeeds(weight_bytes(lambda: build_tower(audio), each), TOWER_WORKING)
    text = Qwen3Config.from_dict(layout.text)
    quantization = quantization_config(checkpoint)
    return engine_memory(
        lambda: Qwen3ForCausalLM(text), text, options, runtime, quantization, WINDOW_TOKENS
    )
