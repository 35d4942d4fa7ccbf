"""A decoder that its streams feed by hand. They keep their own caches, and share each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Generic, TypeVar

import torch

from omni_ray.engines.torch.packed import ATTENTION, SequenceKVCache, packed_states
from omni_ray.engines.torch.static_shape import StaticShapeDecoder
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array

Row = TypeVar("Row")
Choose = Callable[[Array], int]


@dataclass(eq=False)
class DecodeContext(Generic[Row]):
    """What one stream has said to the model. `unread` goes in with its next step."""

    unread: list[Row] = field(default_factory=list)
    cache: SequenceKVCache = field(default_factory=SequenceKVCache)

    def __len__(self) -> int:
        return self.cache.length + len(self.unread)


@dataclass(frozen=True)
class _Step(Generic[Row]):
    cache: SequenceKVCache
    rows: Sequence[Row]
    choose: Choose | None
    states: int


class IncrementalDecoder(Generic[Row]):
    def __init__(
        self,
        body: Any,
        head: Callable[[torch.Tensor], torch.Tensor],
        embed: Callable[[Sequence[Row]], torch.Tensor],
        place: Placement,
        runtime: Runtime,
        max_batch: int,
        compiles: bool,
    ) -> None:
        body.set_attn_implementation(ATTENTION)
        self._body, self._head, self._embed = body, head, embed
        self._fixed = StaticShapeDecoder(body, place, True) if compiles else None
        # A long prompt is read in pieces, so that running streams keep moving.
        self._piece = 128 if place.device.type == "cpu" else 512
        self._worker = Batcher(self._run, runtime, max_batch)

    def warm_up(self, row: Row) -> None:
        cache = SequenceKVCache()
        for count in (2, 1, 3):  # a prompt, a token, and several
            self._worker.warm_up(_Step(cache, [row] * count, lambda _: 0, 1))
        if self._fixed:  # several rows for several streams is a graph of its own
            other = SequenceKVCache()
            for caches in ([other], [cache, other]):
                self._run([_Step(each, [row] * 3, None, 0) for each in caches])

    async def step(
        self,
        context: DecodeContext[Row],
        choose: Choose | None,
        states: int = 0,
        due: float | None = None,
    ) -> tuple[int, list[Array]]:
        """The choice among the next logits, and the hidden states of so many last rows."""
        kept: list[Array] = []
        while True:
            rows, context.unread = context.unread[: self._piece], context.unread[self._piece :]
            wanted = min(max(states - len(context.unread), 0), len(rows))
            step = _Step(context.cache, rows, None if context.unread else choose, wanted)
            token, hidden = await self._worker.submit(step, due=due)
            kept += hidden
            if not context.unread:
                return token, kept

    def check_health(self) -> None:
        self._worker.check_health()

    @torch.inference_mode()
    def _run(self, batch: list[_Step[Row]]) -> list[tuple[int, list[Array]]]:
        lengths = [step.cache.length for step in batch]
        try:
            hidden = self._read(batch)
            logits = as_array(self._head(torch.stack([states[-1] for states in hidden])))
            return [
                (
                    step.choose(row) if step.choose else -1,
                    list(as_array(states[-step.states :])) if step.states else [],
                )
                for step, states, row in zip(batch, hidden, logits, strict=True)
            ]
        except Exception:  # the worker tries each again alone
            for step, length in zip(batch, lengths, strict=True):
                step.cache.length = length
            raise

    def _read(self, batch: list[_Step[Row]]) -> list[torch.Tensor]:
        def shape(step: _Step[Row]) -> int:
            """Zero for those that are packed, and otherwise the rows of a fixed step."""
            return len(step.rows) if self._fixed and step.cache.length else 0

        hidden: dict[SequenceKVCache, torch.Tensor] = {}
        for count, steps in [
            (n, [*alike]) for n, alike in groupby(sorted(batch, key=shape), shape)
        ]:
            caches, rows = [step.cache for step in steps], [self._embed(s.rows) for s in steps]
            if self._fixed and count:
                hidden.update(zip(caches, self._fixed.run(caches, torch.stack(rows)), strict=True))
            else:
                hidden.update(zip(caches, packed_states(self._body, caches, rows), strict=True))
        return [hidden[step.cache] for step in batch]
