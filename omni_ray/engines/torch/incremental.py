"""Incremental decoding: callers add input between tokens, and their steps are batched.

`Scheduler` needs the whole prompt first, and owns the loop. A talker or a duplex model gets its
input while it generates, so here the caller owns the loop and the KV cache.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from omni_ray.engines.prefix_cache import PrefixCache
from omni_ray.engines.sampling import Draw, MultiDraw
from omni_ray.engines.torch.decoder import DecoderSettings, PagedDecoder
from omni_ray.engines.torch.kv_pool import BLOCK, PagedCache, rollback_on_error
from omni_ray.engines.torch.sampling import WARM_UP_DRAWS, sample_batch
from omni_ray.errors import ContextTooLong
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array
from omni_ray.runtime.metrics import CACHED_TOKENS, PREFILL_TOKENS

Row = TypeVar("Row")
Wanted = TypeVar("Wanted")
Sampled = TypeVar("Sampled")
# A function gets the logits on the host, which costs the step one more copy.
Choose = Draw | MultiDraw | Callable[[Array], int]
RETRY_SECONDS = 0.02  # for a stream that finds the KV pool full


@dataclass(eq=False)
class DecodeContext(Generic[Row]):
    """One stream's KV cache, and the `pending` input that goes in with its next step."""

    pending: list[Row] = field(default_factory=list)
    cache: PagedCache = field(default_factory=PagedCache)
    history: list[Row] = field(default_factory=list)  # to prefill again, if it is preempted
    keys: Array | None = None  # of its first rows, for the prefix cache; see `Prompt.cache_keys`

    def __len__(self) -> int:
        return len(self.history) + len(self.pending)


@dataclass(frozen=True)
class _Step(Generic[Row, Wanted]):
    """Asks for the next chunk of a stream's rows that is not in its cache."""

    context: DecodeContext[Row]
    wanted: Wanted | None  # what to sample after the last row
    states_from: int  # the position from which to return hidden states


@dataclass
class _Result(Generic[Sampled]):
    ran: bool = False  # or else the pool was full
    finished: bool = False
    sampled: Sampled | None = None
    states: list[Array] = field(default_factory=list)


class StreamDecoder(ABC, Generic[Row, Wanted, Sampled]):
    """Batches the steps of many streams. A subclass embeds their rows, and samples.

    When the KV pool is full, the least senior streams wait, and may lose their caches to others.
    """

    def __init__(
        self,
        body: Any,
        place: Placement,
        runtime: Runtime,
        settings: DecoderSettings,
        prefix_tokens: int = 0,
    ) -> None:
        self._place, self._decoder = place, PagedDecoder(body, place, settings)
        self.context = self._decoder.context
        # Under a sliding window, a cache does not hold on to its start.
        self._prefix_cache = PrefixCache[Tensor](
            0 if self._decoder.window else prefix_tokens, BLOCK
        )
        self._record = partial(runtime.metrics.record, stage=runtime.stage)
        # Chunked prefill, so that running streams keep moving.
        self._chunk_rows = 512 if place.on_gpu else 128
        self._batcher = Batcher(self._run, runtime, settings.max_batch)

    @abstractmethod
    def embed(self, rows: Sequence[Row]) -> Tensor: ...

    @abstractmethod
    def sample(self, hidden: Tensor, wanted: Sequence[Wanted]) -> Sequence[Sampled]:
        """Sample from each stream's last hidden state, with one copy to the host."""

    def positions(self, rows: Sequence[Row]) -> Array | None:
        """M-RoPE's positions, for a model that has them."""
        return None

    async def advance(
        self,
        context: DecodeContext[Row],
        wanted: Wanted | None,
        states: int = 0,
        due: float | None = None,
    ) -> tuple[Sampled | None, list[Array]]:
        """Run the pending rows. Returns what was sampled, and the last `states` hidden states."""
        if len(context) > self.context and not self._decoder.window:
            limit = f"the model's context is {self.context}"
            raise ContextTooLong(f"the input and the output are {len(context)} tokens; {limit}")
        context.history += context.pending
        context.pending = []
        collected: list[Array] = []
        while True:
            step = _Step(context, wanted, len(context) - states + len(collected))
            result = await self._batcher.submit(step, due=due)
            collected += result.states
            if result.finished:
                return result.sampled, collected
            if not result.ran:
                await asyncio.sleep(RETRY_SECONDS)

    def check_health(self) -> None:
        self._batcher.check_health()

    def _warm_up(self, row: Row, wanted: Wanted | None) -> None:
        context = DecodeContext[Row]()
        for count in (2, 1):  # a prompt, and a token
            context.history += [row] * count
            self._batcher.warm_up(_Step(context, wanted, len(context) - 1))

    @torch.inference_mode()
    def _run(self, batch: list[_Step[Row, Wanted]]) -> list[_Result[Sampled]]:
        results = [_Result[Sampled]() for _ in batch]
        # By seniority, so that none preempts a stream that is already in this step.
        pairs = sorted(zip(batch, results, strict=True), key=lambda p: p[0].context.cache.seniority)
        if running := [(step, result) for step, result in pairs if self._reserve(step.context)]:
            prompts = [(step.context, self._recall(step)) for step, _ in running]
            with rollback_on_error([step.context.cache for step, _ in running]):
                self._step(running)
                for context, cached in prompts:
                    self._keep(context, cached)
        return results

    def _recall(self, step: _Step[Row, Wanted]) -> int:
        """Start an empty cache from the prefix cache. Returns the cache's length."""
        context = step.context
        if context.keys is not None and not context.cache.length:
            keys = context.keys[: step.states_from]  # the prefix cache has no hidden states
            count, blocks = self._prefix_cache.find(keys, len(context.history))
            self._decoder.pool.write(context.cache, count, blocks)
            if count:
                self._record(CACHED_TOKENS, count)
        return context.cache.length

    def _keep(self, context: DecodeContext[Row], start: int) -> None:
        """Cache the rows from `start` on, which a step has just run, if they have keys."""
        if context.keys is not None and start < len(context.keys):
            keys = context.keys[: context.cache.length]
            self._prefix_cache.keep(keys, partial(self._decoder.pool.read, context.cache))
            self._record(PREFILL_TOKENS, len(keys) - start)

    def _reserve(self, context: DecodeContext[Row]) -> bool:
        """Reserve a whole prefill at once, or under a sliding window just its next chunk."""
        tokens = len(context.history)
        if self._decoder.window:
            tokens = min(tokens, context.cache.length + self._chunk_rows)
        return self._decoder.pool.reserve(context.cache, tokens, preempt=True)

    def _step(self, running: list[tuple[_Step[Row, Wanted], _Result[Sampled]]]) -> None:
        rows, spans = list[Row](), list[tuple[PagedCache, int]]()
        last_rows, wanted, sampling = list[int](), list[Wanted](), list[_Result[Sampled]]()
        state_rows, state_owners = list[int](), list[_Result[Sampled]]()
        for step, result in running:
            cache, history = step.context.cache, step.context.history
            chunk = history[cache.length : cache.length + self._chunk_rows]
            own_states = range(len(rows), len(rows) + len(chunk))
            own_states = own_states[max(step.states_from - cache.length, 0) :]
            state_rows += own_states
            state_owners += [result] * len(own_states)
            rows += chunk
            spans.append((cache, len(chunk)))
            result.ran, result.finished = True, cache.length + len(chunk) == len(history)
            if result.finished and step.wanted is not None:
                last_rows.append(len(rows) - 1)
                wanted.append(step.wanted)
                sampling.append(result)
        hidden = self._decoder.run(spans, self.embed(rows), self.positions(rows)).last
        if wanted:
            sampled = self.sample(hidden[self._place.tensor(last_rows)], wanted)
            for result, own in zip(sampling, sampled, strict=True):
                result.sampled = own
        if state_rows:
            states = as_array(hidden[self._place.tensor(state_rows)])
            for result, state in zip(state_owners, states, strict=True):
                result.states.append(state)


class IncrementalDecoder(StreamDecoder[Row, Choose, int]):
    """Samples one token a step. A `Row` is whatever `embed` turns into one embedding."""

    def __init__(
        self,
        body: Any,
        head: Callable[[Tensor], Tensor],
        embed: Callable[[Sequence[Row]], Tensor],
        place: Placement,
        runtime: Runtime,
        max_batch: int,
        compiles: bool,
        context: int | None = None,
        prefix_tokens: int = 0,
    ) -> None:
        """`compiles` captures CUDA graphs. `context` is the model's own by default."""
        context = context or body.config.max_position_embeddings
        settings = DecoderSettings(max_batch, context, runtime.cache_bytes, compiles)
        super().__init__(body, place, runtime, settings, prefix_tokens)
        self._head, self._embed = head, embed

    def warm_up(self, row: Row) -> None:
        self._warm_up(row, MultiDraw(WARM_UP_DRAWS))

    async def step(
        self,
        context: DecodeContext[Row],
        choose: Choose | None,
        states: int = 0,
        due: float | None = None,
    ) -> tuple[int, list[Array]]:
        """`advance`, with -1 for the token if none was to be chosen."""
        token, hidden = await self.advance(context, choose, states, due)
        return -1 if token is None else token, hidden

    def embed(self, rows: Sequence[Row]) -> Tensor:
        return self._embed(rows)

    def sample(self, hidden: Tensor, wanted: Sequence[Choose]) -> Sequence[int]:
        logits = self._head(hidden)
        choices = [MultiDraw([each]) if isinstance(each, Draw) else each for each in wanted]
        draws = [each.draws if isinstance(each, MultiDraw) else () for each in choices]
        tokens = iter(self._draw(logits, draws))
        return [
            choice.pick([next(tokens) for _ in choice.draws])
            if isinstance(choice, MultiDraw)
            else choice(as_array(logits[row]))
            for row, choice in enumerate(choices)
        ]

    def _draw(self, logits: Tensor, draws: Sequence[Sequence[Draw]]) -> list[int]:
        """Sample each row's draws, and return all their tokens in order."""
        if not (flat := [draw for own in draws for draw in own]):
            return []
        rows = np.repeat(np.arange(len(draws)), [len(own) for own in draws])
        return sample_batch(logits[self._place.tensor(rows)], flat, self._place).tolist()
