"""Incremental decoding: callers add input between tokens, and their steps are batched.

`Scheduler` needs the whole prompt first, and owns the loop. A talker or a duplex model gets its
input while it generates, so here the caller owns the loop and the KV cache.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from omni_ray.engines.torch import packed
from omni_ray.engines.torch.packed import Caches, SequenceKVCache, rollback_on_error
from omni_ray.engines.torch.static_shape import StaticShapeDecoder
from omni_ray.payload import Array
from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.device import Placement, as_array

Row = TypeVar("Row")
Choose = Callable[[Array], int]


@dataclass(eq=False)
class DecodeContext(Generic[Row]):
    """One stream's KV cache, and the `pending` input that goes in with its next step."""

    pending: list[Row] = field(default_factory=list)
    cache: SequenceKVCache = field(default_factory=SequenceKVCache)

    def __len__(self) -> int:
        return self.cache.length + len(self.pending)


@dataclass(frozen=True)
class _Step(Generic[Row]):
    cache: SequenceKVCache
    rows: Sequence[Row]
    choose: Choose | None
    states: int  # how many of the last rows' hidden states to return

    def result(self, hidden: torch.Tensor, logits: Array) -> tuple[int, list[Array]]:
        token = self.choose(logits) if self.choose else -1
        return token, list(as_array(hidden[-self.states :])) if self.states else []


class IncrementalDecoder(Generic[Row]):
    """Batches the steps of many streams. A `Row` is whatever `embed` turns into one embedding."""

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
        body.set_attn_implementation(packed.ATTENTION)
        self._body, self._head, self._embed = body, head, embed
        self._static = StaticShapeDecoder(body, place, True) if compiles else None
        # Chunked prefill, so that running streams keep moving.
        self._chunk_rows = 128 if place.device.type == "cpu" else 512
        self._batcher = Batcher(self._run, runtime, max_batch)

    def warm_up(self, row: Row) -> None:
        cache = SequenceKVCache()
        for count in (2, 1, 3):  # a prompt, a token, and several
            self._batcher.warm_up(_Step(cache, [row] * count, lambda _: 0, 1))
        if self._static:  # several rows for several streams is a graph of its own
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
        """Run the pending rows. Returns the chosen token, and the last `states` hidden states."""
        collected: list[Array] = []
        while True:
            rows = context.pending[: self._chunk_rows]
            context.pending = context.pending[self._chunk_rows :]
            wanted = min(max(states - len(context.pending), 0), len(rows))
            step = _Step(context.cache, rows, None if context.pending else choose, wanted)
            token, hidden = await self._batcher.submit(step, due=due)
            collected += hidden
            if not context.pending:
                return token, collected

    def check_health(self) -> None:
        self._batcher.check_health()

    @torch.inference_mode()
    def _run(self, batch: list[_Step[Row]]) -> list[tuple[int, list[Array]]]:
        caches = [step.cache for step in batch]
        with rollback_on_error(caches):
            rows = [self._embed(step.rows) for step in batch]
            hidden = extend_caches(self._body, self._static, caches, rows)
            logits = as_array(self._head(torch.stack([states[-1] for states in hidden])))
            return list(map(_Step.result, batch, hidden, logits))


def extend_caches(
    model: Any,
    static: StaticShapeDecoder | None,
    caches: Caches,
    rows: Sequence[torch.Tensor],
    positions: Sequence[Array] = (),
) -> list[torch.Tensor]:
    """Append each request's rows to its KV cache, and return their hidden states.

    Prompts have any length, so they are packed. Later rows take a static-shape step, if there
    is one, with the other requests that add as many.
    """
    groups: dict[int, list[int]] = {}  # requests by their rows in a static step; 0 is packed
    for number, cache in enumerate(caches):
        groups.setdefault(len(rows[number]) if static and cache.length else 0, []).append(number)
    hidden: dict[int, torch.Tensor] = {}
    for count, group in sorted(groups.items()):
        own_caches, own_rows = [caches[n] for n in group], [rows[n] for n in group]
        joined = np.concatenate([positions[n] for n in group], axis=1) if positions else None
        if static and count:
            states = list(static.run(own_caches, torch.stack(own_rows), joined))
        else:
            states = list(packed.packed_states(model, own_caches, own_rows, joined))
        hidden.update(zip(group, states, strict=True))
    return [hidden[number] for number in range(len(caches))]
