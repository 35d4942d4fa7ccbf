"""The memory plan: divides a GPU among stages, and a stage's share among its models.

`omni-ray plan`, the layouts and each replica all use this arithmetic. It reads no weights.
"""

import logging
import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from omni_ray.errors import ConfigError
from omni_ray.models.base import Model
from omni_ray.runtime.capacity import UNPLANNED, Capacity
from omni_ray.runtime.memory import CUDA_CONTEXT, MemoryNeeds, gib
from omni_ray.stages import Runtime, StageName
from omni_ray.watermark.memory import with_watermark

logger = logging.getLogger(__name__)
# Working memory is an estimate of a peak. So it gets this part of what is spare, up to as much
# again, and a stage is refused only if it would have less than `LEAST_WORKING` of the estimate.
HEADROOM, LEAST_WORKING = 0.25, 0.5
MOST_STREAMS = 2**40


@dataclass(frozen=True)
class ModelPlan:
    """One model's part in a stage."""

    model: Model
    on_gpu: bool
    needs: MemoryNeeds | None  # None if they are unknown
    share: float = 1  # of each of the stage's GPUs
    cache: int | None = None  # None if it is unplanned

    @property
    def capacity(self) -> Capacity:
        if not self.needs or self.cache is None:
            return UNPLANNED
        each, most = self.needs.stream_cache, self.needs.most_cache
        is_bounded = each and not (most and self.cache >= most)
        streams = max(self.cache // each, self.needs.least_streams) if is_bounded else None
        return Capacity(streams, self.needs.max_batch)


@dataclass(frozen=True)
class StagePlan:
    """The memory of one replica of a stage."""

    stage: StageName
    gpus: float
    models: tuple[ModelPlan, ...]
    problem: str | None = None  # why it cannot fit
    is_tight: bool = False  # it has less than its estimate of working memory

    @classmethod
    def of(cls, models: Sequence[Model], runtime: Runtime) -> "StagePlan":
        """Each model's needs, with the stage's share of a GPU divided evenly until `fit`."""
        stage, parts = runtime.stage, []
        present = [model for model in models if stage in model.spec.stages]
        on_gpu = [model for model in present if runtime.gpus and stage not in model.cpu_stages]
        if runtime.gpus and not on_gpu:
            names = " and ".join(f"'{model.spec.name}'" for model in present)
            raise ConfigError(f"the {stage} has a GPU, but {names} can use only the CPU")
        for model in present:
            model.check_weights(runtime)
            if model in on_gpu:
                share = min(runtime.gpus, 1) / len(on_gpu)
                parts.append(ModelPlan(model, True, needs_of(model, runtime), share))
            else:
                parts.append(ModelPlan(model, False, None))
        return cls(stage, runtime.gpus, tuple(parts))

    @property
    def known(self) -> list[MemoryNeeds]:
        return [part.needs for part in self.models if part.on_gpu and part.needs]

    @property
    def is_known(self) -> bool:
        return all(part.needs for part in self.models if part.on_gpu)

    @property
    def least(self) -> int:
        """The memory that it needs on each GPU, for the models whose needs are known."""
        return CUDA_CONTEXT + sum(map(_least, self.known))

    @property
    def capacity(self) -> Capacity:
        return Capacity.least([part.capacity for part in self.models])

    def with_gpus(self, gpus: float) -> "StagePlan":
        """The same needs, for another share of a GPU. It has yet to be `fit`."""
        share = min(gpus, 1) / sum(part.on_gpu for part in self.models)
        parts = (replace(p, share=share, cache=None) if p.on_gpu else p for p in self.models)
        return StagePlan(self.stage, gpus, tuple(parts))

    def fit(self, card: int | None) -> "StagePlan":
        """Divide the stage's share of a GPU of `card` bytes by need."""
        if not card or not self.known:
            return self
        needs = [_with_own_cache(needs, card) for needs in self.known]
        share = sum(part.share for part in self.models if part.on_gpu and part.needs)
        budgets = _divide(needs, share * card - CUDA_CONTEXT)
        scale, remaining = share / sum(budget.total for budget in budgets), iter(budgets)
        parts = []
        for part in self.models:
            if part.on_gpu and part.needs:
                budget = next(remaining)
                part = replace(part, share=budget.total * scale, cache=budget.cache)
            parts.append(part)
        # Ray's share does not bind vLLM, so the config's own budgets may go beyond it.
        room = card if all(each.own_cache is not None for each in needs) else share * card
        least = CUDA_CONTEXT + sum(map(_least, needs))
        problem = self._own_budget_problem(card)
        if not problem and room < least - (1 - LEAST_WORKING) * sum(n.working for n in needs):
            has = f"a GPU has {gib(card)}"
            if room < card:
                has = f"its {share:.3g} of a GPU of {gib(card)} is {gib(room)}"
            problem = f"the {self.stage} needs {_itemised(needs, CUDA_CONTEXT)}, and {has}"
        return replace(self, models=tuple(parts), problem=problem, is_tight=room < least)

    def _own_budget_problem(self, card: int) -> str | None:
        for part in self.models:
            if not (needs := part.needs):
                continue
            start = f"'{part.model.spec.name}' needs"
            if needs.own_cache is not None:
                if needs.own_cache < needs.least_cache:
                    has = f"its kv_cache_memory_bytes is {gib(needs.own_cache)}"
                    return f"{start} {gib(needs.least_cache)} for one context, and {has}"
            elif needs.own_share:
                room = needs.own_share * card
                if room < _least(needs) - (1 - LEAST_WORKING) * needs.working:
                    has = f"its gpu_memory_utilization of {gib(card)} is {gib(room)}"
                    return f"{start} {_itemised([needs], 0)}, and {has}"
        return None


def needs_of(model: Model, runtime: Runtime) -> MemoryNeeds | None:
    """A model's needs in a stage, with its watermark's."""
    try:
        with _quiet():
            needs = model.memory(runtime)
    except ConfigError:
        raise
    except Exception as error:  # a model that we cannot size may still run
        logger.warning("cannot tell the memory of '%s': %r", model.spec.name, error)
        return None
    if needs and runtime.stage == "vocoder" and model.watermark:
        return with_watermark(needs, model.watermark.method)
    return needs


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide transformers' warnings about a config, which loading it will give again."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(before)


def gpu_shares(stages: Sequence[StagePlan], card: int | None) -> list[float]:
    """Each replica's `num_gpus` on one GPU, such that all hold about as many streams.

    Without the card's size they are in proportion to the least needs, which fits wherever any does.
    """
    sizes: list[float] = [stage.least for stage in stages]
    if card:
        needs = [_with_own_cache(needs, card) for stage in stages for needs in stage.known]
        budgets = iter(_divide(needs, card - CUDA_CONTEXT * len(stages)))
        sizes = [CUDA_CONTEXT + sum(next(budgets).total for _ in s.known) for s in stages]
    return in_proportion(sizes)


def in_proportion(sizes: Sequence[float]) -> list[float]:
    """Shares that add up to one GPU exactly. The largest bears the rounding."""
    thousandths = [math.ceil(round(1000 * size / sum(sizes), 6)) for size in sizes]
    thousandths[sizes.index(max(sizes))] -= sum(thousandths) - 1000
    return [count / 1000 for count in thousandths]


@dataclass(frozen=True)
class _Budget:
    total: float
    cache: int


def _divide(needs: Sequence[MemoryNeeds], room: float) -> list[_Budget]:
    """Give each model its least, then headroom, and then cache for as many streams as the rest."""
    spare, working = room - sum(map(_least, needs)), sum(each.working for each in needs)
    headroom = min(HEADROOM * spare, working) if spare > 0 else max(spare, -working)
    for_caches = sum(map(_least_cache, needs)) + max(spare - headroom, 0)

    def caches(thousandths: int) -> list[int]:  # of a stream, so that no memory is left over
        return [_cache_for(thousandths / 1000, each) for each in needs]

    count = bisect_right(range(MOST_STREAMS), for_caches, key=lambda count: sum(caches(count))) - 1
    factor = 1 + headroom / max(working, 1)
    return [
        _Budget(each.weights + each.working * factor + cache, cache)
        for each, cache in zip(needs, caches(count), strict=True)
    ]


def _cache_for(streams: float, needs: MemoryNeeds) -> int:
    if needs.own_cache is not None:
        return needs.own_cache
    cache = max(int(streams * needs.stream_cache), needs.least_cache)
    return min(cache, needs.most_cache or cache)


def _with_own_cache(needs: MemoryNeeds, card: int) -> MemoryNeeds:
    """Turn the config's own share of a GPU into the cache that it leaves."""
    if needs.own_cache is not None or not needs.own_share:
        return needs
    left = int(needs.own_share * card) - needs.weights - needs.working
    return replace(needs, own_cache=max(left, needs.least_cache))


def _least_cache(needs: MemoryNeeds) -> int:
    return needs.least_cache if needs.own_cache is None else needs.own_cache


def _least(needs: MemoryNeeds) -> int:
    return needs.weights + needs.working + _least_cache(needs)


def _itemised(needs: Sequence[MemoryNeeds], context: int) -> str:
    weights, cache = sum(each.weights for each in needs), sum(map(_least_cache, needs))
    working = context + sum(each.working for each in needs)
    parts = f"{gib(weights)} of weights, {gib(working)} to work in, {gib(cache)} of cache"
    return f"{gib(weights + working + cache)} ({parts})"
