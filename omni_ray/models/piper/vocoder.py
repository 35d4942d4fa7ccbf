"""Piper's vocoder: turns each `LatentChunk` into audio, in chunks that start small and grow."""

from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from piper.config import DEFAULT_HOP_LENGTH

from omni_ray.checkpoint import Checkpoint
from omni_ray.messages import AudioChunk, Stream, VocoderOptions
from omni_ray.models.common.onnx_convolutions import BlockedConvolutions, Int8Convolutions
from omni_ray.models.piper import PiperSpeaker
from omni_ray.models.piper.graph import VoiceGraph
from omni_ray.models.piper.messages import LatentChunk, PiperVocoderResume
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.onnx_session import open_session
from omni_ray.runtime.pacing import PlaybackClock, head_start
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Vocoder

# In latent frames. Each chunk is ready before those ahead of it have played.
FIRST_CHUNK, LARGEST_CHUNK = 20, 320
FLOW_BLOCK = 320
FINE_BLOCK = 112  # more would only take more memory
FIRST_FINE_BLOCK = FIRST_CHUNK // 2  # so that a stream's first chunk has two threads


def _chunk_size(done: int) -> int:
    return min(4 * done + FIRST_CHUNK, LARGEST_CHUNK)


# Where a stream's first two chunks end.
RAMP = FIRST_CHUNK, FIRST_CHUNK + _chunk_size(FIRST_CHUNK)


@dataclass(frozen=True)
class _ChunkJob:
    speaker: PiperSpeaker
    latent: Array  # a whole clause's, of which frames `start` to `end` are to be decoded
    start: int
    end: int
    first_clause: bool
    flow_cache: dict[int, Array]  # the flow's blocks for this clause, by their first frame


class PiperVocoder(Vocoder[LatentChunk]):
    """Runs VITS's flow and its HiFi-GAN decoder."""

    input_type = LatentChunk

    def __init__(
        self,
        checkpoint: Checkpoint,
        speakers: Mapping[str, PiperSpeaker],
        runtime: Runtime,
        int8: bool = False,
    ) -> None:
        """`int8` is for the flow, on a CPU."""
        self._speakers = speakers
        self._streams, self._busy_at = 0, max(runtime.threads, 2)
        self._decoders: dict[str, _VoiceDecoder] = {}
        self._batcher = Batcher[_ChunkJob, Array](
            lambda jobs: [self._decoders[job.speaker.file].decode(job) for job in jobs],
            runtime,
            lanes=runtime.threads,
        )
        for speaker in speakers.values():
            if speaker.file not in self._decoders:
                graph = VoiceGraph(checkpoint.path(speaker.file))
                self._decoders[speaker.file] = _VoiceDecoder(graph, runtime, int8)
                silence = np.zeros((graph.channels, 4 * FIRST_CHUNK), np.float32)
                self._batcher.warm_up(_ChunkJob(speaker, silence, 0, FIRST_CHUNK, True, {}))

    async def vocode(
        self, call: Call, options: VocoderOptions, inputs: AsyncIterator[LatentChunk]
    ) -> Stream[AudioChunk]:
        def may_underrun(first: AudioChunk) -> bool:
            """The next chunk could queue behind a long one, for longer than this one plays."""
            clause_has_more = first.consumed == call.consumed
            return clause_has_more and not call.emitted and self._streams >= self._busy_at

        audio = self._audio_chunks(call, self._speakers[options.voice], inputs)
        self._streams += 1
        try:
            async with aclosing(head_start(audio, may_underrun)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            self._streams -= 1

    def check_health(self) -> None:
        self._batcher.check_health()

    async def _audio_chunks(
        self, call: Call, speaker: PiperSpeaker, inputs: AsyncIterator[LatentChunk]
    ) -> Stream[AudioChunk]:
        rate = speaker.config["audio"]["sample_rate"]
        hop_length = speaker.config.get("hop_length", DEFAULT_HOP_LENGTH)
        resume = call.resume_state(PiperVocoderResume)
        frames_done = resume.frames_done if resume else 0
        playback = PlaybackClock()
        async for number, clause in numbered(inputs, call.consumed):
            latent, flow_cache = clause.bulk.latent, dict[int, Array]()
            frames = latent.shape[1]
            if (pause := clause.offset - frames_done) > 0:
                playback.add_audio(pause * hop_length / rate)
                yield AudioChunk(
                    offset=frames_done * hop_length,
                    audio=np.zeros(pause * hop_length, np.float32),
                    sample_rate=rate,
                    consumed=number,
                    resume=PiperVocoderResume(frames_done=clause.offset),
                )
                frames_done = clause.offset
            while (start := frames_done - clause.offset) < frames:
                size = _chunk_size(frames_done)
                end = frames if frames - start < size + FIRST_CHUNK else start + size
                job = _ChunkJob(speaker, latent, start, end, clause.offset == 0, flow_cache)
                audio = await self._batcher.submit(job, due=playback.due)
                playback.add_audio(len(audio) / rate)
                yield AudioChunk(
                    offset=frames_done * len(audio) // (end - start),  # in samples
                    audio=audio,
                    sample_rate=rate,
                    words=clause.words if start == 0 else None,
                    consumed=number + 1 if end == frames else number,
                    resume=PiperVocoderResume(frames_done=clause.offset + end),
                )
                frames_done = clause.offset + end


class _VoiceDecoder:
    """One voice's flow and HiFi-GAN. Each gets its whole receptive field, so chunks join exactly.

    Threads that share one convolution wait for one another on a busy machine, so each session has
    one, and a chunk's blocks run side by side. The blocks never depend on the load.
    """

    def __init__(self, graph: VoiceGraph, runtime: Runtime, int8: bool) -> None:
        threads, gpu = runtime.threads, bool(runtime.gpus)
        self._has_speakers = graph.has_speakers
        blocked = None if gpu else BlockedConvolutions
        flow = graph.flow(Int8Convolutions if int8 else blocked)
        parts = {"flow": flow, "coarse": graph.coarse(blocked), "fine": graph.fine(blocked)}
        self._sessions = {name: open_session(part, 1, gpu) for name, part in parts.items()}
        self._first_block = FINE_BLOCK if gpu else FIRST_FINE_BLOCK
        self._flow_context, self._coarse_context, self._fine_context = graph.contexts()
        self._pool = ThreadPoolExecutor(threads, "vocoder")

    def decode(self, job: _ChunkJob) -> Array:
        frames = job.latent.shape[1]
        inner = _widen(slice(job.start, job.end), self._fine_context, frames)
        outer = _widen(inner, self._coarse_context, frames)
        upsampled = self._run("coarse", job, self._flow(job, outer), outer, inner)

        def fine(block: slice) -> Array:
            wide = _widen(block, self._fine_context, frames)
            return self._run("fine", job, _crop(upsampled, inner, wide), wide, block)

        size = self._first_block if job.first_clause and not job.start else FINE_BLOCK
        edges = np.linspace(job.start, job.end, 2 + (job.end - job.start - 1) // size)
        blocks = [slice(round(start), round(end)) for start, end in pairwise(edges)]
        parts = self._pool.map(fine, blocks) if len(blocks) > 1 else [fine(blocks[0])]
        return np.concatenate(list(parts), axis=None)

    def _flow(self, job: _ChunkJob, wanted: slice) -> Array:
        """The flow needs the most context, so it runs in long blocks, the same after a resume."""
        frames = job.latent.shape[1]
        reach = self._coarse_context + self._fine_context
        edges = [0, *(end + reach for end in RAMP if job.first_clause and end + reach < frames)]
        edges += [*range(edges[-1] + FLOW_BLOCK, frames, FLOW_BLOCK), frames]
        parts = []
        for start, end in pairwise(edges):
            if start < wanted.stop and wanted.start < end:
                if start not in job.flow_cache:
                    wide = _widen(block := slice(start, end), self._flow_context, frames)
                    latent = np.ascontiguousarray(job.latent[None, :, wide])
                    job.flow_cache[start] = self._run("flow", job, latent, wide, block)
                cached = job.flow_cache[start]
                parts.append(cached[..., max(wanted.start - start, 0) : wanted.stop - start])
        return np.concatenate(parts, axis=2)

    def _run(self, part: str, job: _ChunkJob, signal: Array, covered: slice, kept: slice) -> Array:
        inputs = {"cut.x": signal}
        if part == "flow":
            inputs["cut.mask"] = np.ones_like(signal[:, :1])
        if self._has_speakers:
            inputs["sid"] = np.array([job.speaker.number])
        return _crop(self._sessions[part].run(None, inputs)[0], covered, kept)


def _crop(signal: Array, covered: slice, wanted: slice) -> Array:
    """The `wanted` part of a signal. Both spans are in latent frames, whatever its rate."""
    rate = signal.shape[-1] // (covered.stop - covered.start)
    start, stop = ((edge - covered.start) * rate for edge in (wanted.start, wanted.stop))
    return np.ascontiguousarray(signal[..., start:stop])


def _widen(span: slice, context: int, frames: int) -> slice:
    return slice(max(span.start - context, 0), min(span.stop + context, frames))
