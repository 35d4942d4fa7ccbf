"""Qwen3-Omni's vocoder stage: streaming code2wav, equal to decoding each utterance whole.

Attention windows stack across layers, so the transformer keeps a KV cache. Only the
convolutions are run again, over a few frames of context.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn.functional import pad

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.torch.packed import SequenceKVCache
from omni_ray.engines.torch.static_shape import StaticShapeDecoder, compiled
from omni_ray.messages import AudioChunk, Stream, VocoderOptions
from omni_ray.models.qwen3_omni import OmniOptions, modules
from omni_ray.models.qwen3_omni.messages import OmniCodes, OmniVocoderResume
from omni_ray.models.qwen3_omni.talker import LARGEST_CHUNK
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Vocoder

SAMPLE_RATE = 24_000
CONTEXT = 11  # frames; the convolutions reach back ten, and the last is never finished
SHAPE_STEP = 12  # frames; compiled convolutions take multiples of this


@dataclass
class _Code2WavState:
    cache: SequenceKVCache = field(default_factory=SequenceKVCache)
    recent: list[torch.Tensor] = field(default_factory=list)  # the convolutions' context
    frames: int = 0
    samples: int = 0


class OmniVocoder(Vocoder[OmniCodes]):
    input_type = OmniCodes

    def __init__(self, checkpoint: Checkpoint, options: OmniOptions, runtime: Runtime) -> None:
        config = modules.read_config(checkpoint)
        # It is small, and half precision can be heard.
        self._placement = Placement.of(runtime, "float32")
        self._model = modules.load("vocoder", checkpoint, config, self._placement)
        # ROCm cannot capture transposed convolutions.
        compiles = options.compiles_on(runtime) and not torch.version.hip
        self._steps = StaticShapeDecoder(self._model.pre_transformer, self._placement, compiles)
        self._compiled = compiled(self._convolve, self._placement) if compiles else None
        self._batcher = Batcher[tuple[_Code2WavState, Array], Array](
            lambda batch: [self._decode(*item) for item in batch], runtime
        )
        longest = CONTEXT + LARGEST_CHUNK if compiles else 2
        for frames in (1, *range(2, longest + 1, SHAPE_STEP)):
            silence = np.zeros((frames, config.code2wav_config.num_quantizers), int)
            self._batcher.warm_up((_Code2WavState(), silence))

    async def vocode(
        self, call: Call, options: VocoderOptions, inputs: AsyncIterator[OmniCodes]
    ) -> Stream[AudioChunk]:
        # After a restart, the utterance is decoded again to rebuild the KV cache.
        first, resume = call.consumed, call.resume_state(OmniVocoderResume)
        utterance_offset = resume.utterance_offset if resume else 0
        state, playback = _Code2WavState(), PlaybackClock()
        async for number, chunk in numbered(inputs, first):
            if chunk.begins:
                utterance_offset += state.samples
                state, first = _Code2WavState(), number
            offset = utterance_offset + state.samples
            audio = await self._batcher.submit((state, chunk.codes), due=playback.due)
            if offset > call.last_offset:
                playback.add_audio(len(audio) / SAMPLE_RATE)
                yield AudioChunk(
                    offset=offset,
                    audio=audio,
                    sample_rate=SAMPLE_RATE,
                    consumed=first,
                    resume=OmniVocoderResume(utterance_offset=utterance_offset),
                )

    def check_health(self) -> None:
        self._batcher.check_health()

    @torch.inference_mode()
    def _decode(self, state: _Code2WavState, codes: Array) -> Array:
        model = self._model
        books = model.code_embedding(self._placement.tensor(codes).T[None] + model.code_offset)
        hidden = self._steps.run([state.cache], books.mean(1))
        signal = torch.cat([*state.recent, hidden], dim=1)
        state.recent, state.frames = [signal[:, -CONTEXT:]], state.frames + len(codes)
        rate, frames = int(model.total_upsample), signal.shape[1]
        start = (state.frames - frames) * rate
        padding = -frames % SHAPE_STEP if self._compiled else 0
        signal = (self._compiled or self._convolve)(pad(signal, (0, 0, 0, padding)).contiguous())
        audio = as_array(signal[state.samples - start : len(signal) - padding * rate])
        state.samples += len(audio)
        return audio

    def _convolve(self, signal: torch.Tensor) -> torch.Tensor:
        model, signal = self._model, signal.transpose(1, 2)
        for block in (*(block for pair in model.upsample for block in pair), *model.decoder):
            signal = block(signal)
        return signal[0, 0].clamp(-1, 1)
