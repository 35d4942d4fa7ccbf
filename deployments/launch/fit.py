"""Whether an application fits its GPUs, and if not, which layout would."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from deployments.launch.entries import Tree, entries_of, gpus_of, parallel_gpus, replicas_of
from deployments.launch.shares import share_gpus
from omni_ray.config import Limits
from omni_ray.errors import ConfigError
from omni_ray.models import stages_of
from omni_ray.models.base import Model
from omni_ray.models.plan import StagePlan
from omni_ray.runtime.capacity import Capacity
from omni_ray.runtime.memory import gib
from omni_ray.stages import Runtime, StageName

SHARED_LAYOUTS = {"one-gpu": 1, "two-gpu": 2}
REMEDIES = (
    "use a larger GPU, a smaller or quantised checkpoint, a smaller `context`, "
    "or on vLLM `engine_args: {tensor_parallel_size: 2}`"
)


@dataclass(frozen=True)
class Hardware:
    card: int | None = None  # the bytes of each GPU
    count: int | None = None  # of GPUs, if the application will run on this machine


@dataclass(frozen=True)
class ApplicationPlan:
    models: Sequence[Model]
    entries: dict[str, Tree]
    hardware: Hardware
    stages: Sequence[StagePlan]

    @classmethod
    def of(
        cls, application: Tree, models: Sequence[Model], hardware: Hardware
    ) -> "ApplicationPlan":
        entries, stages = entries_of(application), []
        for stage in stages_of(models):
            parallel = parallel_gpus(models, stage)
            gpus = gpus_of(entries.get(stage, {}), parallel)
            if gpus < parallel:
                reserved = f"the {stage}'s `num_gpus` is {gpus:g}"
                raise ConfigError(f"engine_args ask for {parallel} GPUs, and {reserved}")
            stages.append(StagePlan.of(models, Runtime(stage, 1, gpus=gpus)).fit(hardware.card))
        return cls(models, entries, hardware, stages)

    def replicas(self, deployment: str) -> int:
        return replicas_of(self.entries.get(deployment, {}))

    @property
    def gpus(self) -> float:
        """The GPUs that its replicas take. A fraction cannot span two, so they are packed."""
        shares = [stage.gpus for stage in self.stages for _ in range(self.replicas(stage.stage))]
        filled: list[float] = []
        for share in sorted((share for share in shares if 0 < share < 1), reverse=True):
            roomy = (n for n, used in enumerate(filled) if used + share < 1 + 1e-6)
            if (number := next(roomy, len(filled))) == len(filled):
                filled.append(0)
            filled[number] += share
        total, packed = round(sum(shares), 4), len(filled) + sum(s for s in shares if s >= 1)
        return packed if packed > math.ceil(total) else total

    @property
    def capacity(self) -> Capacity:
        """One gateway's, with the fewest replicas."""
        gateways = self.replicas("gateway")
        parts = [s.capacity.share(self.replicas(s.stage), gateways) for s in self.stages]
        return Capacity.least(parts)

    @property
    def problems(self) -> list[str]:
        card, count = self.hardware.card, self.hardware.count
        problems = [stage.problem for stage in self.stages if stage.problem]
        sharing = [stage for stage in self.stages if 0 < stage.gpus < 1]
        fails = [stage for stage in sharing if stage.problem]
        least = sum(stage.least for stage in sharing)
        if card and len(fails) > 1 and least > card and sum(s.gpus for s in sharing) < 1 + 1e-6:
            weights = sum(needs.weights for stage in sharing for needs in stage.known)
            problems = [stage.problem for stage in self.stages if stage.problem and stage.gpus >= 1]
            problems.append(
                f"the stages that share a GPU need {gib(least)} ({gib(weights)} of weights), "
                f"and it has {gib(card)}"
            )
        if count is not None and self.gpus > count:
            problems.insert(0, too_few_gpus(self.gpus, count))
        return problems

    def check(self) -> None:
        """Refuse what cannot fit. For want of GPUs, Ray would wait for ever."""
        if problems := self.problems:
            raise ConfigError(f"{'; '.join(problems)}. {self.advice()}".strip(". "))

    def warnings(self, limits: Limits) -> Iterator[str]:
        if tight := " and the ".join(stage.stage for stage in self.stages if stage.is_tight):
            yield f"the {tight} may run out of working memory under load. {self.advice()}"
        names = ("limits.requests", "limits.sessions")
        given = {name: limit for name, limit in zip(names, limits.explicit, strict=True) if limit}
        if (streams := self.capacity.streams) and (total := sum(given.values())) > streams:
            yield (
                f"{' and '.join(given)} let in {total} streams, and {streams} typical ones fit; "
                "the others will wait for cache, or fail"
            )

    def advice(self) -> str:
        """The layout with the fewest GPUs that has room for every stage."""
        card, count = self.hardware.card, self.hardware.count
        if not card:
            return ""
        placed = [stage for stage in self.stages if stage.gpus]
        entries = {stage.stage: self.entries.get(stage.stage, {}) for stage in placed}
        candidates: dict[str, dict[StageName, float]] = {}
        for name, gpus in SHARED_LAYOUTS.items():
            with suppress(ConfigError):  # too few for tensor parallelism
                candidates[f"--layout {name}"] = share_gpus(
                    entries, self.models, gpus, card, placed
                )
        whole = "Whole GPUs for each stage, as in --layout nvidia or rocm,"
        candidates[whole] = {stage.stage: math.ceil(stage.gpus) for stage in placed}
        for name, shares in candidates.items():
            other = replace(self, stages=[s.with_gpus(shares[s.stage]).fit(card) for s in placed])
            if not any(stage.problem or stage.is_tight for stage in other.stages):
                wanted = math.ceil(other.gpus)
                is_lacking = count is not None and wanted > count
                return f"{name} would fit" + f", given {wanted} such GPUs" * is_lacking
        return f"No layout has room on GPUs of {gib(card)}: {REMEDIES}"


def too_few_gpus(wanted: float, present: int) -> str:
    return f"the config needs {wanted:g} GPU{'s' * (wanted != 1)}, and this machine has {present}"
