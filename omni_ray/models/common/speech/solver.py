"""Solves a flow for the new frames of several streams at once, with a KV cache for each step."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from omni_ray.models.common.speech.dit import DitContext, FusedQkv, StreamingDit
from omni_ray.models.common.speech.execution import Execution
from omni_ray.models.common.speech.flow import (
    NOISE_FRAMES,
    STEPS,
    TIMES,
    padded_stack,
    solve,
    starting_noise,
    with_blank,
)
from omni_ray.models.common.speech.shapes import KV_WORKSPACE_BYTES, MEL_BINS
from omni_ray.runtime.graphs import GraphedStep

BATCH_FRAMES = 2048  # new ones, with padding. It bounds how long a batch keeps the others waiting.
GRAPH_ROWS, GRAPH_KEYS = (1, 2, 3, 4, 6, 8, 12, 16), (512, 1024, 1536, 2048)
MASKED = -5e4  # finite, as a kernel's first tile of keys may be all padding
ALIGNMENT = 8  # attention would copy a mask whose rows are no multiple of this


@dataclass(frozen=True, eq=False)
class SolverCache:
    """What later frames need of a run of frames. It is written once, so streams can share it."""

    kv: Tensor  # `[steps, layers, 2, guided or not, frames, heads, size]`
    tails: Tensor  # `[steps, convs, guided or not, reach, width]`

    @property
    def frames(self) -> int:
        return self.kv.shape[4]

    def part(self, start: int, frames: int) -> "SolverCache":
        return SolverCache(self.kv.narrow(4, start, frames), self.tails)


@dataclass(frozen=True)
class FlowJob:
    """One stream's frames to solve."""

    conditions: Tensor  # `[frames, 3 * bins]`
    start: int  # the first frame's position
    past: Sequence[SolverCache] = ()  # what they attend to. The last comes just before them.
    into: SolverCache | None = None  # to be filled for these frames


class PassShape(NamedTuple):
    rows: int
    frames: int
    keys: int  # the past's and the new frames', or 0 if nothing is cached


class Solver:
    """Runs a DiT through the solver's steps. The mel stays in float32 between them.

    Each step gathers the streams' caches into one padded workspace, so the DiT's kernels are the
    same few hundred for any batch, and a graph can replay them.
    """

    def __init__(
        self,
        dit: StreamingDit,
        guidance: float,
        execution: Execution,
        graph_frames: Sequence[int],
        block: int | None = None,
    ) -> None:
        """`graph_frames` are the usual lengths of a job. A `block` makes attention block-causal."""
        self._place, self._dtype = execution.place, execution.dit_dtype
        modulations = torch.stack([dit.modulation(t) for t in TIMES[:STEPS]])
        self._modulations = modulations.to(self._dtype)
        self._dit, self._guidance, self._block = dit.to(self._dtype), guidance, block
        for module in dit.modules():
            if isinstance(module, FusedQkv):
                module.fuse()
        self._most_keys = KV_WORKSPACE_BYTES // self._bytes(self._kv_shape(1, 1))
        self._step = GraphedStep(self._graph_step, self._place.device)
        self._graphs: list[PassShape] = []
        self._workspace = self._empty(0)
        if execution.graphs:
            self._capture(execution.max_batch, graph_frames)

    def cache_bytes(self, frames: int) -> int:
        return STEPS * (self._bytes(self._kv_shape(1, frames)) + self._bytes(self._tails_shape(1)))

    def new_cache(self, frames: int) -> SolverCache:
        kv, tails = self._kv_shape(1, frames), self._tails_shape(1)
        return SolverCache(self._empty(STEPS, *kv), self._empty(STEPS, *tails))

    def fitting(self, sizes: Sequence[tuple[int, int]]) -> int:
        """How many jobs, from the first, may share a pass. Each has so many past and new frames."""
        for count in range(len(sizes), 1, -1):
            past, frames = map(max, zip(*sizes[:count], strict=True))
            if self._fits(PassShape(count, frames, past + frames)):
                return count
        return 1

    def solve(self, jobs: Sequence[FlowJob], causal: bool = True) -> Iterator[Tensor]:
        """Yield `[jobs, longest, bins]` of mel after each step. Graphs allow one pass at a time."""
        rows, frames, keys = shape = self._shape(jobs, causal)
        sizes = [(job.start, _past_frames(job), len(job.conditions)) for job in jobs]
        sizes += [(0, 0, 1)] * (rows - len(jobs))  # padding, too, must attend to something
        starts, pasts, lengths = self._place.tensor(sizes * 2).T
        conditions = padded_stack([job.conditions for job in jobs], rows, frames)
        conditions = with_blank(conditions.to(self._dtype))
        block = self._block if causal else None
        is_plain = not keys and not block and all(size[2] == frames for size in sizes)
        mask = None if is_plain else self._mask(shape, pasts, lengths, block)
        cached = self._cached_pass(jobs, shape, starts, lengths, mask) if keys else None

        def velocity(step: int, t: float, mel: Tensor) -> Tensor:
            x = torch.cat([mel.to(self._dtype), conditions], dim=3).flatten(0, 1)
            if cached:
                estimate = cached(step, x)
            else:
                estimate = self._dit(x, self._modulations[step], DitContext(starts, mask))
            return estimate.float().view(mel.shape)

        positions = starts[:rows, None] + torch.arange(frames, device=starts.device)
        noise = starting_noise(self._place.device)[positions.clamp(max=NOISE_FRAMES - 1)]
        return (mel[: len(jobs)] for mel in solve(velocity, noise, self._guidance))

    def _cached_pass(
        self,
        jobs: Sequence[FlowJob],
        shape: PassShape,
        starts: Tensor,
        lengths: Tensor,
        mask: Tensor | None,
    ) -> Callable[[int, Tensor], Tensor]:
        """The DiT at a step, between copies from and to the jobs' caches."""
        assert mask is not None
        rows, frames, keys = shape
        kv = self._kv(rows, keys).zero_()  # a NaN that an earlier batch left would pass any mask
        tails = self._empty(STEPS, *self._tails_shape(rows)).zero_()
        new_tails = torch.empty_like(tails[0])
        reads, writes = [], []  # each pairs a view of the batch with a cache's tensor for each step
        for row, job in enumerate(jobs):
            own, filled = kv[:, :, row::rows], 0
            for cache in job.past:
                reads.append((own.narrow(3, filled, cache.frames), cache.kv.unbind()))
                filled += cache.frames
            if job.past:
                tails[:, :, row::rows] = job.past[-1].tails
            if job.into:
                writes.append((own.narrow(3, keys - frames, job.into.frames), job.into.kv.unbind()))
                writes.append((new_tails[:, row::rows], job.into.tails.unbind()))

        def run(step: int, x: Tensor) -> Tensor:
            for view, steps in reads:
                view.copy_(steps[step])
            inputs = x, self._modulations[step], starts, lengths, mask, tails[step]
            estimate, ends = (
                self._step(*inputs) if shape in self._graphs else self._dit_step(kv, *inputs)
            )
            new_tails.copy_(ends)
            for view, steps in writes:
                steps[step].copy_(view)
            return estimate

        return run

    def _graph_step(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        pairs, *_, keys = inputs[4].shape  # the mask's
        return self._dit_step(self._kv(pairs // 2, keys), *inputs)

    def _dit_step(self, kv: Tensor, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        x, modulation, starts, lengths, mask, tails = inputs
        ends = lengths[:, None] + torch.arange(tails.shape[2], device=x.device)
        context = DitContext(starts, mask, kv, tails, ends[..., None].expand_as(tails[0]))
        return self._dit(x, modulation, context), torch.stack(context.new_tails)

    def _shape(self, jobs: Sequence[FlowJob], causal: bool) -> PassShape:
        """The smallest graph that holds the jobs, or else their own size."""
        rows, frames = len(jobs), max(len(job.conditions) for job in jobs)
        if not any(job.past or job.into for job in jobs):
            return PassShape(rows, _aligned(frames) if causal or rows > 1 else frames, 0)
        past = max(map(_past_frames, jobs))
        for graph in self._graphs:
            holds = graph.rows >= rows and graph.frames >= frames
            if holds and graph.keys >= past + graph.frames and causal:
                return graph
        return PassShape(rows, frames, _aligned(past + frames))

    def _mask(self, shape: PassShape, pasts: Tensor, lengths: Tensor, block: int | None) -> Tensor:
        """Keys are a row's past, padding, its new frames, and padding. Jobs start with a block."""
        keys = torch.arange(shape.keys or shape.frames, device=pasts.device)
        new = keys - (len(keys) - shape.frames)
        seen = (keys < pasts[:, None]) | (new >= 0) & (new < lengths[:, None])
        seen = seen[:, None, None]
        if block:
            seen = seen & (new // block <= new[-shape.frames :, None] // block)
        return torch.zeros_like(seen, dtype=self._dtype).masked_fill_(~seen, MASKED)

    def _capture(self, max_batch: int, graph_frames: Sequence[int]) -> None:
        shapes = map(PassShape._make, product(GRAPH_ROWS, graph_frames, GRAPH_KEYS))
        usable = (it for it in shapes if it.rows <= max_batch and it.frames <= it.keys)
        self._graphs = sorted(filter(self._fits, usable), key=lambda it: (it.rows * it.frames, it))
        keys = min(self._most_keys, max_batch * max(GRAPH_KEYS))
        self._workspace = self._empty(math.prod(self._kv_shape(1, keys))).zero_()
        for shape in reversed(self._graphs):
            ones = self._place.tensor([1] * 2 * shape.rows)
            x = self._empty(2 * shape.rows, shape.frames, 4 * MEL_BINS).zero_()
            mask = self._mask(shape, ones, ones, self._block)
            tails = self._empty(*self._tails_shape(shape.rows)).zero_()
            self._step.capture(x, self._modulations[0], ones, ones, mask, tails)

    def _fits(self, shape: PassShape) -> bool:
        rows, frames, keys = shape
        return rows * frames <= BATCH_FRAMES and rows * _aligned(keys) <= self._most_keys

    def _kv(self, rows: int, keys: int) -> Tensor:
        """Room for one step's keys and values: in the workspace, if there is one that holds it."""
        shape = self._kv_shape(rows, keys)
        if (size := math.prod(shape)) > len(self._workspace):
            return self._empty(*shape)
        return self._workspace[:size].view(shape)

    def _kv_shape(self, rows: int, keys: int) -> tuple[int, ...]:
        shape = self._dit.cache_shape
        return shape.layers, 2, 2 * rows, keys, shape.heads, shape.head_size

    def _tails_shape(self, rows: int) -> tuple[int, ...]:
        shape = self._dit.cache_shape
        return shape.convs, 2 * rows, shape.reach, shape.width

    def _bytes(self, shape: Sequence[int]) -> int:
        return math.prod(shape) * self._dtype.itemsize

    def _empty(self, *shape: int) -> Tensor:
        return torch.empty(shape, device=self._place.device, dtype=self._dtype)


def _past_frames(job: FlowJob) -> int:
    return sum(cache.frames for cache in job.past)


def _aligned(size: int) -> int:
    return size + -size % ALIGNMENT
