"""Latents in, audio out, in chunks that start small and grow."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.onnx.session import open_session
from omni_ray.models.piper import Speaker
from omni_ray.models.piper.graph import VoiceGraph
from omni_ray.payload import Array, Payload
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.pacing import PlaybackClock, head_start
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Chunks, Runtime

# In frames. Each chunk is ready before those ahead of it have played.
FIRST_CHUNK, LARGEST_CHUNK = 20, 256
FLOW_BLOCK = 320
FINE_BLOCK = 64  # more would not stay in the processor's cache


def _size(done: int) -> int:
    return min(done + 2 * FIRST_CHUNK, LARGEST_CHUNK) if done else FIRST_CHUNK


# Where a stream's first three chunks end.
RAMP = tuple(accumulate(range(2), lambda done, _: done + _size(done), initial=FIRST_CHUNK))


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
        self._streams, self._crowd = 0, max(runtime.threads, 2)
        self._worker = Batcher[_Span, Array](
            lambda spans: [*map(self._decode, spans)], runtime, lanes=runtime.threads
        )
        self._decoders: dict[str, _Decoder] = {}
        for speaker in speakers.values():
            if speaker.file not in self._decoders:
                graph = VoiceGraph(checkpoint.path(speaker.file))
                self._decoders[speaker.file] = _Decoder(graph, runtime.threads)
                silence = np.zeros((graph.channels, 4 * FIRST_CHUNK), np.float32)
                for opens in (True, False):
                    self._worker.warm_up(_Span(speaker, silence, 0, FIRST_CHUNK, opens, {}))

    async def run(self, call: Call) -> Chunks:
        def at_risk(first: Payload) -> bool:
            """The next chunk could queue behind a long one, for longer than this one plays."""
            has_more = first["consumed"] == call.consumed
            return has_more and not call.emitted and self._streams >= self._crowd

        self._streams += 1
        try:
            async with aclosing(head_start(self._chunks(call), at_risk)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            self._streams -= 1

    async def _chunks(self, call: Call) -> Chunks:
        speaker = self._speakers[call.request.need("voice", str)]
        rate = speaker.config["audio"]["sample_rate"]
        done = call.emitted[-1].need("frames_done", int) if call.emitted else 0
        listener = PlaybackClock()
        async for number, clause in numbered(call.inputs, call.consumed):
            latent, first = clause.bulk.array("latent"), clause.need("offset", int)
            frames, flowed = latent.shape[1], dict[int, Array]()
            while (start := done - first) < frames:
                size = _size(done)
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
    """Each part is given all the context that can reach its output, so chunks join exactly.

    Threads that share one convolution wait for one another on a busy machine, so only a stream's
    first chunk has them. They round differently, so the choice must not depend on the load.
    """

    def __init__(self, graph: VoiceGraph, threads: int) -> None:
        self._has_speakers = graph.has_speakers
        parts = {"flow": graph.flow(), "coarse": graph.coarse(), "fine": graph.fine()}
        self._steady = {name: open_session(part, 1) for name, part in parts.items()}
        self._opening = {name: open_session(part, threads) for name, part in parts.items()}
        self._flow_context, self._coarse_context, self._fine_context = graph.contexts()
        self._pool = ThreadPoolExecutor(threads, "vocoder")

    def decode(self, span: _Span) -> Array:
        frames = span.latent.shape[1]
        inner = _widen(slice(span.start, span.end), self._fine_context, frames)
        outer = _widen(inner, self._coarse_context, frames)
        upsampled = self._run("coarse", span, self._flowed(span, outer), outer, inner)

        def fine(block: slice) -> Array:
            wide = _widen(block, self._fine_context, frames)
            return self._run("fine", span, _cut(upsampled, inner, wide), wide, block)

        edges = np.linspace(span.start, span.end, 2 + (span.end - span.start - 1) // FINE_BLOCK)
        blocks = list(starmap(slice, pairwise(map(round, edges))))
        parts = self._pool.map(fine, blocks) if blocks[1:] else [fine(blocks[0])]
        return np.concatenate(list(parts), axis=None)

    def _flowed(self, span: _Span, wanted: slice) -> Array:
        """The flow reaches farthest, so it runs in long blocks. A resumed stream has the same."""
        frames = span.latent.shape[1]
        reach = self._coarse_context + self._fine_context
        edges = [0, *(end + reach for end in RAMP if span.opens and end + reach < frames)]
        edges += [*range(edges[-1] + FLOW_BLOCK, frames, FLOW_BLOCK), frames]
        parts = []
        for start, end in pairwise(edges):
            if start < wanted.stop and wanted.start < end:
                if start not in span.flowed:
                    wide = _widen(block := slice(start, end), self._flow_context, frames)
                    latent = np.ascontiguousarray(span.latent[None, :, wide])
                    span.flowed[start] = self._run("flow", span, latent, wide, block)
                known = span.flowed[start]
                parts.append(known[..., max(wanted.start - start, 0) : wanted.stop - start])
        return np.concatenate(parts, axis=2)

    def _run(self, part: str, span: _Span, signal: Array, given: slice, kept: slice) -> Array:
        inputs = {"cut.x": signal}
        if part == "flow":
            inputs["cut.mask"] = np.ones_like(signal[:, :1])
        if self._has_speakers:
            inputs["sid"] = np.array([span.speaker.number])
        sessions = self._opening if span.opens and kept.start == 0 else self._steady
        return _cut(sessions[part].run(None, inputs)[0], given, kept)


def _cut(signal: Array, held: slice, wanted: slice) -> Array:
    """Both spans are in frames, whatever the signal's rate."""
    rate = signal.shape[-1] // (held.stop - held.start)
    start, stop = ((edge - held.start) * rate for edge in (wanted.start, wanted.stop))
    return np.ascontiguousarray(signal[..., start:stop])


def _widen(span: slice, context: int, frames: int) -> slice:
    return slice(max(span.start - context, 0), min(span.stop + context, frames))
