"""The vocoder stage: codes to audio, by flow matching and HiFT."""

from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import BadPayload
from omni_ray.messages import AudioChunk, Stream, VocoderOptions
from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.messages import FlowVoice
from omni_ray.models.common.speech.shapes import CODES_PER_SECOND, LOOKAHEAD, MEL_HOP, SAMPLE_RATE
from omni_ray.models.cosyvoice3 import CosyOptions
from omni_ray.models.cosyvoice3.decoder import CosyDecoder, Hop, SegmentState
from omni_ray.models.cosyvoice3.flow import CosyFlow
from omni_ray.models.cosyvoice3.flow_cache import cache_budget
from omni_ray.models.cosyvoice3.messages import CosyCodes, CosyVocoderResume
from omni_ray.models.cosyvoice3.recipe import CosyRecipe
from omni_ray.payload import Array
from omni_ray.runtime.batcher import Batcher, log_retry
from omni_ray.runtime.graphs import bucket
from omni_ray.runtime.pacing import PlaybackClock
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call, Runtime, Vocoder
from omni_ray.weights.pickles import fold_weight_norms, load_tensors, read_pickle

HopSteps = Iterator[list[Array] | None]  # None for each solver step, and then each hop's audio
NO_AUDIO = np.zeros(0, np.float32)
SMALLEST_KIND = 128  # frames. Hops share a batch if they round up to the same power of two.


@dataclass
class _Stream:
    """A stream, as the batcher sees it. Nothing else refers to its caches, so it can free them."""

    segment: SegmentState
    codes: Sequence[int] = ()  # its next hop's. With none, its voice is to be prefilled.
    last: bool = False
    cached: bool = True  # until a hop runs out of memory
    steps: HopSteps | None = None  # of a hop that is under way

    @property
    def hop(self) -> Hop:
        return Hop(self.segment, self.codes, self.last, self.cached)

    def drop_caches(self) -> None:
        self.segment = replace(self.segment, past=())


class CosyVocoder(Vocoder[CosyCodes]):
    """Decodes a segment in hops that depend on its number of codes, however those arrive."""

    input_type = CosyCodes

    def __init__(
        self,
        checkpoint: Checkpoint,
        recipe: CosyRecipe,
        runtime: Runtime,
        options: CosyOptions | None = None,
    ) -> None:
        options, self._runtime = options or CosyOptions(), runtime
        execution = self._execution = Execution.of(
            runtime, options.vocoder_precision, options.compile, options.max_batch
        )
        place, self._recipe, self._prefills = execution.place, recipe, options.handoff == "chunks"
        flow = fold_weight_norms(read_pickle(checkpoint.path("flow.pt")))
        build = partial(CosyFlow, recipe.flow)
        self._flow = load_tensors(build, flow, "flow.pt", place, (".inv_freq",))
        hift = fold_weight_norms(read_pickle(checkpoint.path("hift.pt")), "generator.")
        self._hift = load_tensors(lambda: Hift(recipe.hift, causal=True), hift, "hift.pt", place)
        budget = cache_budget(runtime, place.device)
        self._decoder = CosyDecoder(self._flow, self._hift, execution, budget)
        self._batcher = Batcher(self._run, runtime, execution.max_batch)
        segment = SegmentState(FlowVoice.for_warm_up(recipe.flow.spk_embed_dim), b"", 0)
        codes = [0] * (next(recipe.hops(1)) + LOOKAHEAD)
        for last in (False, True) if place.on_gpu else (False,):
            trial = _Stream(segment, codes if place.on_gpu else codes[:10], last)
            while self._batcher.warm_up(trial) is None:
                pass

    async def vocode(
        self, call: Call, options: VocoderOptions, inputs: AsyncIterator[CosyCodes]
    ) -> Stream[AudioChunk]:
        voice, playback, stream = await call.voice(FlowVoice), PlaybackClock(), None
        resumed = call.resume_state(CosyVocoderResume)
        start = offset = resumed.segment_start if resumed else 0
        blank = SegmentState(voice, voice.digest(), call.seed)
        if self._prefills and not self._decoder.caches.voice(blank.key):
            await self._decode(_Stream(blank), playback.due)  # while the talker starts
        async for number, chunk in numbered(inputs, call.consumed):
            if not stream:
                stream, first_input = _Stream(replace(blank, start=start // MEL_HOP)), number
                codes, hops = list[int](), self._recipe.hops(len(voice.prompt))
                hop = next(hops)
            if samples := chunk.silence * SAMPLE_RATE // CODES_PER_SECOND:
                if offset > call.last_offset:
                    playback.add_audio(samples / SAMPLE_RATE)
                    yield AudioChunk(
                        offset=offset,
                        audio=np.zeros(samples, np.float32),
                        sample_rate=SAMPLE_RATE,
                        consumed=first_input,
                        resume=CosyVocoderResume(segment_start=start),
                    )
                offset += samples
            codes += chunk.codes.tolist()
            ready = []
            while not chunk.whole and hop + LOOKAHEAD <= len(codes):
                ready.append((hop + LOOKAHEAD, False))
                hop = next(hops)
            if chunk.ends and codes:
                ready.append((len(codes), True))
            for count, last in ready:
                stream.codes, stream.last, stream.cached = codes[:count], last, True
                if last:
                    stream.drop_caches()
                audio = await self._decode(stream, playback.due)
                if last:
                    start = offset + len(audio)
                if offset > call.last_offset:  # or else it was sent before a restart
                    playback.add_audio(len(audio) / SAMPLE_RATE)
                    yield AudioChunk(
                        offset=offset,
                        audio=audio,
                        sample_rate=SAMPLE_RATE,
                        consumed=number + 1 if last else first_input,
                        resume=CosyVocoderResume(segment_start=start),
                    )
                offset += len(audio)
            if chunk.ends:
                stream, start = None, offset
        if stream:
            raise BadPayload("the talker's stream ended in mid-segment")

    def check_health(self) -> None:
        self._batcher.check_health()

    async def _decode(self, stream: _Stream, due: float) -> Array:
        try:
            audio = None
            while audio is None:
                audio = await self._batcher.submit(stream, kind=self._kind(stream), due=due)
            return audio
        finally:
            stream.steps = None  # it refers to the stream

    def _kind(self, stream: _Stream) -> Hashable:
        if not stream.cached:
            return id(stream)  # short of memory, it goes alone
        if not stream.codes:
            return stream.segment.key
        return stream.last, bucket(max(self._decoder.size(stream.hop)[1], SMALLEST_KIND))

    @torch.inference_mode()
    def _run(self, streams: list[_Stream]) -> list[Array | None]:
        """Do a bounded piece of work. A stream that gets None queues again, behind any more urgent.

        On a GPU the piece is whole hops, as many as fit a pass. On a CPU it is one solver step.
        """
        first, count = streams[0], len(streams)
        if first.codes:
            count = self._decoder.solver.fitting([self._decoder.size(it.hop) for it in streams])
        try:
            if self._execution.place.on_gpu:
                *_, clips = self._steps(streams[:count])
            else:
                steps = first.steps = first.steps or self._steps(streams)
                clips = next(steps)
        except torch.OutOfMemoryError as error:
            if not first.cached:
                raise
            log_retry(self._runtime, count, error)
            self._decoder.caches.evict_voices()
            for stream in streams[:count]:
                stream.drop_caches()
                stream.cached, stream.steps, clips = False, None, None
        done = clips or []
        return [*done, *[None] * (len(streams) - len(done))]

    def _steps(self, streams: list[_Stream]) -> HopSteps:
        if not streams[0].codes:
            if streams[0].cached:
                yield from self._decoder.prefill(streams[0].segment)
            yield [NO_AUDIO] * len(streams)
            return
        for results in self._decoder.decode([stream.hop for stream in streams]):
            if results is None:
                yield None
                continue
            clips = self._execution.to_host([audio for audio, _ in results])
            for stream, (_, segment) in zip(streams, results, strict=True):
                stream.segment = segment  # only now that nothing can fail
            yield clips
