"""The memory of each of Qwen3-Omni's stages, from its config.json."""

from dataclasses import replace
from functools import partial

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.factory import uses_vllm
from omni_ray.engines.prefix_cache import most_cached
from omni_ray.engines.torch.kv_pool import BLOCK, blocks_for
from omni_ray.models.common.memory import (
    BLOCK_SLACK,
    TORCH_GRAPHS,
    DecoderShape,
    decoder_memory,
    engine_memory,
    float_bytes,
    weight_bytes,
)
from omni_ray.models.qwen3_omni import OmniOptions, modules
from omni_ray.models.qwen3_omni.codes import CACHED_ROWS
from omni_ray.models.qwen3_omni.talker import LARGEST_CHUNK, MAX_BATCH
from omni_ray.models.qwen3_omni.vocoder import CONVOLVED_TOGETHER, KEPT_FRAMES
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import GIB, MIB, MemoryNeeds
from omni_ray.weights.formats import quantization_config

TALKER_TOKENS = 1024  # the user's turns, and 40 s of speech
TOWERS_WORKING = GIB
CODE2WAV_WORKING = TORCH_GRAPHS + CONVOLVED_TOGETHER * 200 * MIB


def memory(checkpoint: Checkpoint, options: OmniOptions, runtime: Runtime) -> MemoryNeeds | None:
    config, each = modules.read_config(checkpoint), float_bytes(options.precision_on(runtime))
    build = partial(modules.build, runtime.stage, config)
    match runtime.stage:
        case "encoder":
            return MemoryNeeds(weight_bytes(build, each), TOWERS_WORKING)
        case "thinker":
            quantization = quantization_config(checkpoint)
            text = config.thinker_config.text_config
            needs = engine_memory(build, text, options, runtime, quantization)
            if needs and uses_vllm(options, runtime):  # it loads a vision tower that never runs
                tower = weight_bytes(lambda: modules.build("encoder", config).visual, each)
                return replace(needs, weights=needs.weights + tower // (options.parallel_gpus or 1))
            return needs
        case "talker":
            shape = DecoderShape(config.talker_config.text_config, each)
            weights, batch = weight_bytes(build, each), options.max_batch or MAX_BATCH
            kept = most_cached(options.prefix_tokens, min(options.context, CACHED_ROWS))
            return decoder_memory(shape, weights, options.context, TALKER_TOKENS, batch, kept)
        case "vocoder":
            window = config.code2wav_config.sliding_window
            frame = DecoderShape(config.code2wav_config, 4).cache_bytes(1)
            return MemoryNeeds(
                weight_bytes(build, 4),
                CODE2WAV_WORKING,
                frame * BLOCK * (blocks_for(window + LARGEST_CHUNK) + 1),
                "its attention window",
                least_cache=frame * (window + KEPT_FRAMES + BLOCK_SLACK),
                max_batch=options.max_batch or MAX_BATCH,
            )
