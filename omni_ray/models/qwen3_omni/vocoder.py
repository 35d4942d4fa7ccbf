"""Qwen3-Omni's vocoder stage: streaming code2wav, equal to decoding each utterance whole.

Attention windows stack across layers, so the transformer keeps a KV cache. Only the
convolutions are run again, over a few frames of context. Both batch across streams.
"""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
import torch
from torch import Tensor

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder
from omni_ray.messages import AudioChunk, Stream, VocoderOptions
from omni_ray.models.qwen3_omni import OmniOptions, modules
from omni_ray.models.qwen3_omni.messages import OmniCodes, OmniVocoderResume
from omni_ray.models.qwen3_omni.talker import LARGEST_CHUNK, MAX_BATCH
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.graphs import GraphedStep, Outputs, bucket, buckets
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Vocoder

SAMPLE_RATE = 24_000
CONTEXT = 11  # frames; the convolutions reach back ten, and the last is never finished
SHAPE_STEP = 12  # frames; captured convolutions take multiples of this
CONVOLVED_TOGETHER = 4  # streams, on a GPU; more are no faster, and each takes 0.2 GB
KEPT_FRAMES = 1024  # room for the attention window, and for a chunk that is prefilled again


@dataclass
class _Code2WavState:
    context: DecodeContext[Array] = field(default_factory=DecodeContext)
    recent: list[Array] = field(default_factory=list)  # the convolutions' context
    samples: int = 0


class OmniVocoder(Vocoder[OmniCodes]):
    input_type = OmniCodes

    def __init__(self, checkpoint: Checkpoint, options: OmniOptions, runtime: Runtime) -> None:
        config = modules.read_config(checkpoint)
        # It is small, and half precision can be heard.
        place = self._place = Placement.of(runtime, "float32")
        model = self._model = modules.load("vocoder", checkpoint, config, place)
        self._frame_samples, graphs = int(model.total_upsample), options.compiles_on(runtime)
        self._transformer = IncrementalDecoder[Array](
            model.pre_transformer,
            torch.nn.Identity(),
            self._embed,
            place,
            runtime,
            options.max_batch or MAX_BATCH,
            graphs,
            KEPT_FRAMES + config.code2wav_config.sliding_window,
        )
        self._transformer.warm_up(np.zeros(config.code2wav_config.num_quantizers, int))
        # ROCm cannot capture transposed convolutions.
        self._pads = graphs and not torch.version.hip
        together = CONVOLVED_TOGETHER if place.on_gpu else 1
        self._graphed = GraphedStep(self._convolve, place.device)
        self._batcher = Batcher(self._convolve_batch, runtime, together)
        width = config.code2wav_config.hidden_size
        lengths = range(self._padded(CONTEXT + LARGEST_CHUNK), 0, -SHAPE_STEP)
        for size, length in product(buckets(together), lengths) if self._pads else ():
            self._graphed.capture(place.floats(np.zeros((size, length, width), np.float32)))
        self._batcher.warm_up(np.zeros((2, width), np.float32))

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
            if chunk.pause:
                state.samples = round(chunk.pause * SAMPLE_RATE)
                audio: Array = np.zeros(state.samples, np.float32)
            else:
                audio = await self._decode(state, chunk.codes, playback.due)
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
        self._transformer.check_health()
        self._batcher.check_health()

    async def _decode(self, state: _Code2WavState, codes: Array, due: float) -> Array:
        state.context.pending += list(codes)
        _, hidden = await self._transformer.step(state.context, None, len(codes), due)
        frames = np.stack([*state.recent, *hidden])
        state.recent = list(frames[-CONTEXT:])
        start = (len(state.context) - len(frames)) * self._frame_samples
        signal = await self._batcher.submit(frames, kind=self._padded(len(frames)), due=due)
        audio = signal[state.samples - start :]
        state.samples += len(audio)
        return audio

    def _embed(self, frames: Sequence[Array]) -> Tensor:
        codes = self._place.tensor(np.stack(frames)) + self._model.code_offset.view(1, -1)
        books: Tensor = self._model.code_embedding(codes)
        return books.mean(dim=1)

    def _padded(self, frames: int) -> int:
        return frames + -frames % SHAPE_STEP if self._pads else frames

    def _convolve_batch(self, batch: list[Array]) -> list[Array]:
        """The convolutions are causal, so padding at the end changes nothing before it."""
        length = self._padded(len(batch[0]))
        padded = np.zeros((bucket(len(batch)), length, batch[0].shape[1]), np.float32)
        for row, frames in zip(padded, batch, strict=False):
            row[: len(frames)] = frames
        signals = as_array(self._graphed(self._place.floats(padded))[0])
        ends = [signals.shape[1] - (length - len(frames)) * self._frame_samples for frames in batch]
        return [signal[:end] for signal, end in zip(signals, ends, strict=False)]

    def _convolve(self, hidden: Tensor) -> Outputs:
        model, signal = self._model, hidden.transpose(1, 2)
        for block in (*(block for pair in model.upsample for block in pair), *model.decoder):
            signal = block(signal)
        return (signal[:, 0].clamp(-1, 1),)
