"""Codes in, audio out, equal to decoding each utterance whole.

Attention windows stack across layers, so the transformer keeps its cache. Only the
convolutions are run again, over a few frames of context.
"""

import time
from dataclasses import dataclass, field

import numpy as np
import torch
from transformers import DynamicCache

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.torch_modules import Placement, as_array
from omni_ray.engines.worker import Worker
from omni_ray.models.qwen3_omni import modules
from omni_ray.payload import Array, Payload
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.streams import numbered

SAMPLE_RATE = 24_000
CONTEXT = 11  # frames; the convolutions reach back ten, and the last is never finished


@dataclass
class _Stream:
    cache: DynamicCache
    recent: list[torch.Tensor] = field(default_factory=list)
    frames: int = 0
    samples: int = 0


class OmniVocoder:
    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        config = modules.read_config(checkpoint)
        # It is small, and half precision can be heard.
        self._place = Placement.of(runtime, "float32")
        self._model = modules.load("vocoder", checkpoint, config, self._place)
        self._worker = Worker[tuple[_Stream, Array], Array](
            lambda batch: [self._decode(*item) for item in batch], runtime
        )
        silence = np.zeros((2, config.code2wav_config.num_quantizers), int)
        self._worker.warm_up((self._new_stream(), silence))

    async def run(self, call: Call) -> Chunks:
        # After a restart, the utterance is decoded again to rebuild the cache.
        first = call.consumed
        offset = call.emitted[-1]["utterance_offset"] if call.emitted else 0
        stream, due = self._new_stream(), 0.0
        async for number, chunk in numbered(call.inputs, first):
            if chunk.need("begins", bool):
                stream, first, offset = self._new_stream(), number, offset + stream.samples
            before, due = stream.samples, max(due, time.monotonic())
            audio = await self._worker.submit((stream, chunk.array("codes")), due=due)
            if not call.emitted or offset + before > call.emitted[-1]["offset"]:
                due += len(audio) / SAMPLE_RATE
                yield Payload(
                    offset=offset + before,
                    audio=audio,
                    sample_rate=SAMPLE_RATE,
                    consumed=first,
                    utterance_offset=offset,
                )

    def check_health(self) -> None:
        self._worker.check_health()

    def _new_stream(self) -> _Stream:
        return _Stream(DynamicCache(config=self._model.config))

    @torch.inference_mode()
    def _decode(self, stream: _Stream, codes: Array) -> Array:
        model = self._model
        embedded = model.code_embedding(self._place.exact(codes).T[None] + model.code_offset).mean(
            1
        )
        fresh = model.pre_transformer(
            inputs_embeds=embedded, past_key_values=stream.cache, use_cache=True
        ).last_hidden_state
        signal = torch.cat([*stream.recent, fresh], dim=1)
        stream.recent, stream.frames = [signal[:, -CONTEXT:]], stream.frames + len(codes)
        start = (stream.frames - signal.shape[1]) * int(model.total_upsample)
        signal = signal.transpose(1, 2)
        for block in (*(block for pair in model.upsample for block in pair), *model.decoder):
            signal = block(signal)
        audio = as_array(signal[0, 0, stream.samples - start :].clamp(-1, 1))
        stream.samples += len(audio)
        return audio
