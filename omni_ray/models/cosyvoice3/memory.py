"""The memory of each of CosyVoice3's stages, from its recipe."""

from functools import partial

from transformers import Qwen2Config

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.common.memory import DecoderShape, decoder_memory, float_bytes, weight_bytes
from omni_ray.models.common.speech import memory as speech
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.cosyvoice3 import TEXT_MODEL, CosyOptions
from omni_ray.models.cosyvoice3.flow import CosyFlow
from omni_ray.models.cosyvoice3.lm import CONTROL_CODES, CosySpeechLm
from omni_ray.models.cosyvoice3.recipe import CosyRecipe
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import MemoryNeeds

SEGMENT_TOKENS, LONGEST_SEGMENT = 768, 8192  # the text and codes of a voice and a segment
CACHED_SECONDS = 8  # on average: a cache grows through a segment of about 14 s


def memory(
    checkpoint: Checkpoint, recipe: CosyRecipe, options: CosyOptions, runtime: Runtime
) -> MemoryNeeds | None:
    if runtime.stage == "encoder":  # two ONNX graphs, which no config describes
        return None
    if runtime.stage == "talker":
        config = checkpoint.json(f"{TEXT_MODEL}/config.json")
        each = float_bytes(options.precision or ("bfloat16" if runtime.gpus else "float32"))
        weights = weight_bytes(partial(CosySpeechLm, config, recipe.llm), each)
        codes = recipe.llm.speech_token_size + CONTROL_CODES
        shape = DecoderShape(Qwen2Config.from_dict(config | {"vocab_size": codes}), each)
        return decoder_memory(shape, weights, LONGEST_SEGMENT, SEGMENT_TOKENS, options.max_batch)
    flow, hift = partial(CosyFlow, recipe.flow), partial(Hift, recipe.hift, causal=True)
    each = speech.dit_bytes(options.vocoder_precision, runtime)
    return MemoryNeeds(
        speech.vocoder_weights(flow, hift, each),
        speech.WORKING,
        recipe.flow.cache_bytes_per_frame(each) * speech.FRAMES_PER_SECOND * CACHED_SECONDS,
        f"{CACHED_SECONDS} s of a segment, in a shared voice",
        least_streams=options.max_batch,  # one that finds no room solves its earlier frames again
    )
