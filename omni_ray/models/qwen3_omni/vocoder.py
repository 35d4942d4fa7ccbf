"""Codes in, audio out, equal to decoding each utterance whole.

Attention windows stack across layers, so the transformer keeps its cache. Only the
convolutions are run again, over a few frames of context.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn.functional import pad

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.torch.packed import SequenceKVCache
from omni_ray.engines.torch.static_shape import StaticShapeDecoder, compiled
from omni_ray.models.qwen3_omni import OmniOptions, modules
from omni_ray.models.qwen3_omni.talker import LARGEST_CHUNK
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime

SAMPLE_RATE = 24_000
CONTEXT = 11  # frames; the convolutions reach back ten, and the last is never finished
SHAPE_STEP = 12  # frames; compiled convolutions take multiples of this


@dataclass
class _Stream:
    cache: SequenceKVCache = field(default_factory=SequenceKVCache)
    recent: list[torch.Tensor] = field(default_factory=list)
    frames: int = 0
    samples: int = 0


class OmniVocoder:
    def __init__(self, checkpoint: Checkpoint, options: OmniOptions, runtime: Runtime) -> None:
        config = modules.read_config(checkpoint)
        # It is small, and half precision can be heard.
        self._place = Placement.of(runtime, "float32")
        self._model = modules.load("vocoder", checkpoint, config, self._place)
        # ROCm cannot capture transposed convolutions.
        compiles = options.compiles_on(runtime) and not torch.version.hip
        self._steps = StaticShapeDecoder(self._model.pre_transformer, self._place, compiles)
        self._compiled = compiled(self._convolve, self._place) if compiles else None
        self._worker = Batcher[tuple[_Stream, Array], Array](
            lambda batch: [self._decode(*item) for item in batch], runtime
        )
        longest = CONTEXT + LARGEST_CHUNK if compiles else 2
        for frames in (1, *range(2, longest + 1, SHAPE_STEP)):
            silence = np.zeros((frames, config.code2wav_config.num_quantizers), int)
            self._worker.warm_up((_Stream(), silence))

    async def run(self, call: Call) -> Chunks:
        # After a restart, the utterance is decoded again to rebuild the cache.
        first = call.consumed
        offset = call.emitted[-1]["utterance_offset"] if call.emitted else 0
        stream, listener = _Stream(), PlaybackClock()
        async for number, chunk in numbered(call.inputs, first):
            if chunk.need("begins", bool):
                stream, first, offset = _Stream(), number, offset + stream.samples
            before = stream.samples
            audio = await self._worker.submit((stream, chunk.array("codes")), due=listener.due)
            if not call.emitted or offset + before > call.emitted[-1]["offset"]:
                listener.give(len(audio) / SAMPLE_RATE)
                yield Payload(
                    offset=offset + before,
                    audio=audio,
                    sample_rate=SAMPLE_RATE,
                    consumed=first,
                    utterance_offset=offset,
                )

    def check_health(self) -> None:
        self._worker.check_health()

    @torch.inference_mode()
    def _decode(self, stream: _Stream, codes: Array) -> Array:
        model = self._model
        books = model.code_embedding(self._place.exact(codes).T[None] + model.code_offset)
        fresh = self._steps.run([stream.cache], books.mean(1))
        signal = torch.cat([*stream.recent, fresh], dim=1)
        stream.recent, stream.frames = [signal[:, -CONTEXT:]], stream.frames + len(codes)
        rate, frames = int(model.total_upsample), signal.shape[1]
        start = (stream.frames - frames) * rate
        spare = -frames % SHAPE_STEP if self._compiled else 0
        signal = (self._compiled or self._convolve)(pad(signal, (0, 0, 0, spare)).contiguous())
        audio = as_array(signal[stream.samples - start : len(signal) - spare * rate])
        stream.samples += len(audio)
        return audio

    def _convolve(self, signal: torch.Tensor) -> torch.Tensor:
        model, signal = self._model, signal.transpose(1, 2)
        for block in (*(block for pair in model.upsample for block in pair), *model.decoder):
            signal = block(signal)
        return signal[0, 0].clamp(-1, 1)
