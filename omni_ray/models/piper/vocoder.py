"""Latents in, audio out, in chunks that start small and grow."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx_session import open_session
from omni_ray.engines.pacing import Listener
from omni_ray.engines.worker import Worker
from omni_ray.models.piper import Speaker
from omni_ray.models.piper.graph import VoiceGraph
from omni_ray.payload import Array, Payload
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.streams import numbered

# In frames.
# Each chunk is twice as long as all before it, and is ready before they have played.
FIRST_CHUNK, LARGEST_CHUNK = 20, 256
FLOW_BLOCK = 320
FINE_BLOCK = 90  # more would not stay in the processor's cache


@dataclass(frozen=True)
class _Span:
    speaker: Speaker
    latent: Array
    start: int
    end: int
    opens: bool  # its clause is the stream's first
    flowed: dict[int, Array]  # the clause's blocks so far, by their first frame


class PiperVocoder:
    def __init__(
        self, checkpoint: Checkpoint, speakers: Mapping[str, Speaker], runtime: Runtime
    ) -> None:
        self._speakers = speakers
        # Under load, a chunk for each core is quicker than all cores on one chunk.
        self._worker = Worker[_Span, Array](
            lambda spans: [*map(self._decode, spans)], runtime, lanes=runtime.threads
        )
        self._decoders: dict[str, _Decoder] = {}
        for speaker in speakers.values():
            if speaker.file not in self._decoders:
                graph = VoiceGraph(checkpoint.path(speaker.file))
                self._decoders[speaker.file] = _Decoder(graph, runtime.threads)
                silence = np.zeros((graph.channels, 4 * FIRST_CHUNK), np.float32)
                self._worker.warm_up(_Span(speaker, silence, 0, FIRST_CHUNK, True, {}))

    async def run(self, call: Call) -> Chunks:
        speaker = self._speakers[call.request.need("voice", str)]
        rate = speaker.config["audio"]["sample_rate"]
        done = call.emitted[-1].need("frames_done", int) if call.emitted else 0
        listener = Listener()
        async for number, clause in numbered(call.inputs, call.consumed):
            latent, first = clause.bulk.array("latent"), clause.need("offset", int)
            frames, flowed = latent.shape[1], dict[int, Array]()
            while (start := done - first) < frames:
                size = min(2 * done + FIRST_CHUNK, LARGEST_CHUNK)
                end = frames if frames - start < size + FIRST_CHUNK else start + size
                span = _Span(speaker, latent, start, end, first == 0, flowed)
                audio = await self._worker.submit(span, due=listener.due)
                listener.give(len(audio) / rate)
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
    """Each part is given all the context that can reach its output, so chunks join exactly."""

    def __init__(self, graph: VoiceGraph, threads: int) -> None:
        self._has_speakers = graph.has_speakers
        parts = graph.flow(), graph.coarse(), graph.fine()
        self._flow, self._coarse, self._fine = (open_session(part, threads) for part in parts)
        self._flow_context, self._coarse_context, self._fine_context = graph.contexts()

    def decode(self, span: _Span) -> Array:
        frames, chunk = span.latent.shape[1], slice(span.start, span.end)
        inner = _widen(chunk, self._fine_context, frames)
        outer = _widen(inner, self._coarse_context, frames)
        flowed = self._flowed(span, outer)
        upsampled = self._run(self._coarse, span, {"cut.x": flowed}, outer, inner)
        edges = np.linspace(span.start, span.end, 2 + (span.end - span.start - 1) // FINE_BLOCK)
        parts = []
        for start, end in pairwise(map(round, edges)):
            wide = _widen(block := slice(start, end), self._fine_context, frames)
            inputs = {"cut.x": _cut(upsampled, inner, wide)}
            parts.append(self._run(self._fine, span, inputs, wide, block))
        return np.concatenate(parts, axis=None)

    def _flowed(self, span: _Span, wanted: slice) -> Array:
        """The flow reaches farthest, so it runs in long blocks. A resumed stream has the same."""
        frames = span.latent.shape[1]
        first = FIRST_CHUNK + self._coarse_context + self._fine_context
        edges = [0, *range(first if span.opens else FLOW_BLOCK, frames, FLOW_BLOCK), frames]
        parts = []
        for start, end in pairwise(edges):
            if start < wanted.stop and wanted.start < end:
                if start not in span.flowed:
                    wide = _widen(block := slice(start, end), self._flow_context, frames)
                    latent = np.ascontiguousarray(span.latent[None, :, wide])
                    inputs = {"cut.x": latent, "cut.mask": np.ones_like(latent[:, :1])}
                    span.flowed[start] = self._run(self._flow, span, inputs, wide, block)
                parts.append(
                    span.flowed[start][..., max(wanted.start - start, 0) : wanted.stop - start]
                )
        return np.concatenate(parts, axis=2)

    def _run(
        self, session: Any, span: _Span, inputs: dict[str, Array], given: slice, kept: slice
    ) -> Array:
        if self._has_speakers:
            inputs["sid"] = np.array([span.speaker.number])
        (output,) = session.run(None, inputs)
        return _cut(output, given, kept)


def _cut(signal: Array, held: slice, wanted: slice) -> Array:
    """Both spans are in frames, whatever the signal's rate."""
    rate = signal.shape[-1] // (held.stop - held.start)
    start, stop = ((edge - held.start) * rate for edge in (wanted.start, wanted.stop))
    return np.ascontiguousarray(signal[..., start:stop])


def _widen(span: slice, context: int, frames: int) -> slice:
    return slice(max(span.start - context, 0), min(span.stop + context, frames))
