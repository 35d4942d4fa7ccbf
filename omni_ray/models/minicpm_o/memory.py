"""The memory of each of MiniCPM-o's stages, from its configs."""

from functools import partial

from transformers import WhisperConfig

from omni_ray.engines.prefix_cache import most_cached
from omni_ray.models.common.memory import (
    CHAT_TOKENS,
    DecoderShape,
    decoder_memory,
    float_bytes,
    weight_bytes,
)
from omni_ray.models.common.quantised_size import QuantisedSize
from omni_ray.models.common.speech import memory as speech
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, HiftShape
from omni_ray.models.minicpm_o import MiniOptions, llm
from omni_ray.models.minicpm_o.audio_encoder import StreamingWhisper
from omni_ray.models.minicpm_o.conformer import TAIL
from omni_ray.models.minicpm_o.encoder import LONGEST_PROMPT
from omni_ray.models.minicpm_o.flow import MiniFlow
from omni_ray.models.minicpm_o.layout import MiniLayout
from omni_ray.models.minicpm_o.speech_lm import MiniSpeechLm
from omni_ray.models.minicpm_o.vision_encoder import VisionEncoder
from omni_ray.models.minicpm_o.vocoder import VOICES_KEPT
from omni_ray.runtime import Runtime
from omni_ray.runtime.memory import MIB, MemoryNeeds
from omni_ray.weights.modules import skeleton

TALKER_TOKENS = 1024  # 30 s of speech, and its text
VOICE_SECONDS = 8
ENCODER_WORKING = 512 * MIB  # it takes one window or slice at a time


def memory(layout: MiniLayout, options: MiniOptions, runtime: Runtime) -> MemoryNeeds:
    precision, batch = options.engine.precision_on(runtime), options.max_batch
    each = float_bytes(precision)
    match runtime.stage:
        case "encoder":
            return _encoder(layout, each)
        case "thinker":
            model = skeleton(partial(llm.build, layout.checkpoint.json("config.json")))
            quantised = QuantisedSize(8) if precision == "int8" else None
            weights = weight_bytes(lambda: model, each, quantised)
            context = min(options.context, model.config.max_position_embeddings)
            shape = DecoderShape(model.config, each)
            typical = max(CHAT_TOKENS, options.duplex_context)  # a conversation fills its window
            kept = most_cached(options.prefix_tokens, context)
            return decoder_memory(shape, weights, context, typical, batch, kept)
        case "talker":
            talker = skeleton(partial(MiniSpeechLm, layout.config.tts_config))
            shape, weights = (
                DecoderShape(talker.model.config, each),
                weight_bytes(lambda: talker, each),
            )
            context = layout.config.tts_config.max_position_embeddings
            return decoder_memory(shape, weights, context, TALKER_TOKENS, batch)
        case "vocoder":
            return _vocoder(layout, speech.dit_bytes(options.vocoder_precision, runtime))


def _encoder(layout: MiniLayout, each: int) -> MemoryNeeds:
    config = layout.config
    weights = sum(weight_bytes(partial(t, config), each) for t in (StreamingWhisper, VisionEncoder))
    whisper = WhisperConfig(**config.audio_config)
    cache = whisper.max_source_positions * whisper.encoder_layers * 2 * whisper.d_model * each
    return MemoryNeeds(weights, ENCODER_WORKING, cache, "a duplex conversation", cache)


def _vocoder(layout: MiniLayout, each: int) -> MemoryNeeds:
    flow, hift = partial(MiniFlow, layout.flow), partial(Hift, HiftShape(), causal=False)
    frame = layout.flow.cache_bytes_per_frame(each)
    typical = frame * (VOICE_SECONDS * speech.FRAMES_PER_SECOND + TAIL)
    return MemoryNeeds(
        speech.vocoder_weights(flow, hift, each),
        speech.WORKING + VOICES_KEPT * typical,
        typical,
        f"a shared voice of {VOICE_SECONDS} s",
        least_cache=frame * (LONGEST_PROMPT * FRAMES_PER_CODE + TAIL),
    )
