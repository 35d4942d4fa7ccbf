"""Latents in, audio out, in chunks that start small and grow."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx_session import open_session
from omni_ray.engines.worker import Worker
from omni_ray.models.piper import Speaker
from omni_ray.models.piper.graph import VoiceGraph
from omni_ray.payload import Array, Payload
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.streams import numbered

# In frames. Each chunk is as long as all before it, so it is ready before they have played.
FIRST_CHUNK, LARGEST_CHUNK = 20, 256


@dataclass(frozen=True)
class _Span:
    speaker: Speaker
    latent: Array
    start: int
    end: int


class PiperVocoder:
    def __init__(
        self, checkpoint: Checkpoint, speakers: Mapping[str, Speaker], runtime: Runtime
    ) -> None:
        self._speakers = speakers
        self._worker = Worker[_Span, Array](lambda spans: [*map(self._decode, spans)], runtime)
        self._decoders: dict[str, _Decoder] = {}
        for speaker in speakers.values():
            if speaker.file not in self._decoders:
                graph = VoiceGraph(checkpoint.path(speaker.file))
                self._decoders[speaker.file] = _Decoder(graph, runtime.threads)
                silence = np.zeros((graph.channels, 4 * FIRST_CHUNK), np.float32)
                self._worker.warm_up(_Span(speaker, silence, 0, FIRST_CHUNK))

    async def run(self, call: Call) -> Chunks:
        speaker = self._speakers[call.request.need("voice", str)]
        rate = speaker.config["audio"]["sample_rate"]
        done = call.emitted[-1].need("frames_done", int) if call.emitted else 0
        due = 0.0
        async for number, clause in numbered(call.inputs, call.consumed):
            latent, first = clause.bulk.array("latent"), clause.need("offset", int)
            frames = latent.shape[1]
            while (start := done - first) < frames:
                size = min(done + FIRST_CHUNK, LARGEST_CHUNK)
                end = frames if frames - start < size + FIRST_CHUNK else start + size
                due = max(due, time.monotonic())  # when the listener will run out of audio
                audio = await self._worker.submit(_Span(speaker, latent, start, end), due=due)
                due += len(audio) / rate
                yield Payload(
                    offset=done * len(audio) // (end - start),
                    audio=audio,
                    sample_rate=rate,
                    words=clause.get("words") if start == 0 else None,
                    frames_done=first + end,
                    consumed=number + (end == frames),
                )
                done = first + end

    def check_health(self) -> None:
        self._worker.check_health()

    def _decode(self, span: _Span) -> Array:
        return self._decoders[span.speaker.file].decode(span)


class _Decoder:
    """Stateless: each half is given all the context that can reach its output."""

    def __init__(self, graph: VoiceGraph, threads: int) -> None:
        self._has_speakers = graph.has_speakers
        self._flow = open_session(graph.flow(), threads)
        self._generator = open_session(graph.generator(), threads)
        self._flow_context, self._generator_context = graph.contexts()

    def decode(self, span: _Span) -> Array:
        frames = span.latent.shape[1]
        inner = _widen(span.start, span.end, self._generator_context, frames)
        outer = _widen(inner.start, inner.stop, self._flow_context, frames)
        shared: dict[str, Any] = {"sid": np.array([span.speaker.number])}
        shared = shared if self._has_speakers else {}
        latent = np.ascontiguousarray(span.latent[None, :, outer])
        inputs = {"cut.x": latent, "cut.mask": np.ones_like(latent[:, :1])}
        (flowed,) = self._flow.run(None, inputs | shared)
        flowed = flowed[..., inner.start - outer.start : inner.stop - outer.start]
        (audio,) = self._generator.run(None, {"cut.x": flowed} | shared)
        by_frame = audio.reshape(flowed.shape[-1], -1)
        kept: Array = by_frame[span.start - inner.start : span.end - inner.start].flatten()
        return kept


def _widen(start: int, end: int, context: int, frames: int) -> slice:
    return slice(max(start - context, 0), min(end + context, frames))
