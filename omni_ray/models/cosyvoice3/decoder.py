"""Decodes a batch of hops: the flow solves each one's uncached frames, and HiFT voices them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.flow import Lookahead
from omni_ray.models.common.speech.hift import Hift
from omni_ray.models.common.speech.hift_batch import HiftWindow
from omni_ray.models.common.speech.messages import FlowVoice
from omni_ray.models.common.speech.shapes import FRAMES_PER_CODE, LOOKAHEAD
from omni_ray.models.common.speech.solver import FlowJob, Solver, SolverCache
from omni_ray.models.cosyvoice3.flow import CosyDit, CosyFlow
from omni_ray.models.cosyvoice3.flow_cache import FlowCaches
from omni_ray.models.cosyvoice3.recipe import LONGEST_HOP
from omni_ray.models.cosyvoice3.streaming_hift import StreamingHift, extended


@dataclass(frozen=True)
class SegmentState:
    """A segment's state between hops. A hop makes a new one, so a failed hop changes nothing."""

    voice: FlowVoice
    key: bytes  # the voice's digest
    seed: int
    start: int = 0  # its first frame's index in the stream
    frames: int = 0  # solved so far, after the voice's
    past: tuple[SolverCache, ...] = ()  # of its first frames, the voice's included
    hift: HiftWindow | None = None


@dataclass(frozen=True)
class Hop:
    segment: SegmentState
    codes: Sequence[int]  # all of the segment's so far
    last: bool  # attention is block-causal until the last hop, which must solve every frame again
    cached: bool = True  # whether it may use and fill caches

    @property
    def end(self) -> int:
        """The frames that it has, the voice's included."""
        codes = len(self.segment.voice.prompt) + len(self.codes)
        return FRAMES_PER_CODE * (codes if self.last else codes - LOOKAHEAD)


Decoded = tuple[Tensor, SegmentState]  # a hop's audio, and the state after it


class CosyDecoder:
    """Its generators yield after each solver step, so that a slow device can interleave them."""

    def __init__(self, flow: CosyFlow, hift: Hift, execution: Execution, cache_bytes: int) -> None:
        dit = flow.decoder["estimator"]
        assert isinstance(dit, CosyDit)
        self._flow, self._place, self._block = flow, execution.place, dit.shape.static_chunk_size
        usual = [blocks * self._block for blocks in (LONGEST_HOP // 2, LONGEST_HOP)]
        self.solver = Solver(dit, flow.guidance, execution, usual, self._block)
        self.caches = FlowCaches(self.solver, cache_bytes)
        self._hift = StreamingHift(hift, execution)

    def size(self, hop: Hop) -> tuple[int, int]:
        """The frames that a hop has cached, and those that it must solve."""
        past = sum(cache.frames for cache in self._past(hop))
        return past, hop.end - past

    def prefill(self, segment: SegmentState) -> Iterator[None]:
        """Cache the voice's whole blocks, which no code of a segment can change."""
        frames = Hop(segment, (), last=False).end // self._block * self._block
        if frames <= 0 or self.caches.voice(segment.key):
            return
        if cache := self.caches.allocate(frames):
            conditions = self._conditions(Hop(segment, (), last=False), 0)[:frames]
            for _ in self.solver.solve([FlowJob(conditions, 0, into=cache)]):
                yield None
            self.caches.keep_voice(segment.key, cache)

    def decode(self, hops: Sequence[Hop]) -> Iterator[list[Decoded] | None]:
        """Yield None for each solver step, and then the results. All or none must be `last`."""
        last, pasts = hops[0].last, [self._past(hop) for hop in hops]
        jobs = [self._job(hop, past) for hop, past in zip(hops, pasts, strict=True)]
        for mels in self.solver.solve(jobs, causal=not last):  # noqa: B007
            yield None
        windows, segments = [], []
        for hop, job, mel in zip(hops, jobs, mels, strict=True):
            segment, prompt = hop.segment, len(hop.segment.voice.mel)
            new = mel[prompt + segment.frames - job.start : hop.end - job.start]
            window = segment.hift or HiftWindow(new[:0], segment.seed, segment.start)
            windows.append(extended(window, new))
            past = (*job.past, job.into) if job.into else tuple(job.past)
            segments.append(replace(segment, frames=hop.end - prompt, past=past))
            if voice := self.caches.voice(segment.key):
                self.caches.keep_voice(segment.key, voice)
        voiced = zip(self._hift.decode(windows, last), segments, strict=True)
        yield [(audio, replace(segment, hift=window)) for (audio, window), segment in voiced]

    def _past(self, hop: Hop) -> tuple[SolverCache, ...]:
        if hop.last or not hop.cached:
            return ()
        voice = self.caches.voice(hop.segment.key)
        return hop.segment.past or ((voice,) if voice else ())

    def _job(self, hop: Hop, past: Sequence[SolverCache]) -> FlowJob:
        start = sum(cache.frames for cache in past)
        is_settled = hop.cached and not hop.last and hop.end % self._block == 0
        into = self.caches.allocate(hop.end - start) if is_settled else None
        return FlowJob(self._conditions(hop, start), start, past, into)

    def _conditions(self, hop: Hop, start: int) -> Tensor:
        """For the hop's frames from `start` on."""
        voice, place, first = hop.segment.voice, self._place, start // FRAMES_PER_CODE
        skip = min(first, Lookahead.BEHIND)
        codes = place.tensor([*voice.prompt.tolist(), *hop.codes][first - skip :])
        prompt, speaker = place.floats(voice.mel[start : hop.end]), place.floats(voice.speaker)
        conditions: Tensor = self._flow(codes, prompt, speaker, hop.last, skip)
        return conditions
