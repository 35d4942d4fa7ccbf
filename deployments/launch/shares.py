"""Gives each stage its share of one machine's GPUs, for a layout's `shared_gpus`."""

import logging
from collections.abc import Mapping, Sequence

from deployments.launch.entries import Tree, gpus_of, parallel_gpus, replicas_of
from omni_ray.errors import ConfigError
from omni_ray.models.base import Model
from omni_ray.models.plan import StagePlan, gpu_shares, in_proportion
from omni_ray.stages import Runtime, StageName

logger = logging.getLogger("omni_ray.layouts")
# For models that cannot be sized, and have no shares in their config. They suit Qwen3-Omni.
USUAL_SHARES = {"encoder": 0.06, "thinker": 0.78, "talker": 0.12, "vocoder": 0.04}


def share_gpus(
    entries: Mapping[StageName, Tree],
    models: Sequence[Model],
    count: int,
    card: int | None,
    sized: Sequence[StagePlan] = (),
) -> dict[StageName, float]:
    """Each GPU stage's `num_gpus`. The largest get whole GPUs, and the rest share the last.

    Ray packs fractions onto the fullest GPU that has room, so they land together in any order.
    `sized` are the stages' plans, if the caller has them already.
    """
    given = {stage: gpus for stage, entry in entries.items() if (gpus := gpus_of(entry))}
    stages = list(given) or [stage for stage in entries if _can_use_gpu(models, stage)]
    if not stages:
        raise ConfigError("the layout is for GPUs, and none of these models can use one")
    replicas = {stage: replicas_of(entries[stage]) for stage in entries}
    shares: dict[StageName, float] = {s: n for s in entries if (n := parallel_gpus(models, s))}
    rest = [stage for stage in stages if stage not in shares]
    free = count - sum(gpus * replicas[stage] for stage, gpus in shares.items())
    if free < bool(rest):
        raise ConfigError(
            f"the layout has {count} GPU{'s' * (count > 1)}, and with the parallel sizes in "
            f"engine_args these models need {count - free + bool(rest):g}"
        )
    if models and not sized:
        sized = [StagePlan.of(models, Runtime(stage, 1, gpus=1)) for stage in rest]
    plans = {plan.stage: plan for plan in sized if plan.stage in rest}
    sizes: dict[StageName, float] = {stage: plan.least for stage, plan in plans.items()}
    if not (is_known := bool(models) and all(plan.is_known for plan in plans.values())):
        logger.warning("not every model's memory is known, so the GPU is divided by rule of thumb")
        has_shares = any(gpus < 1 for gpus in given.values())
        sizes = {stage: given[stage] if has_shares else USUAL_SHARES[stage] for stage in rest}
    rest.sort(key=sizes.__getitem__, reverse=True)
    while rest and free - replicas[rest[0]] >= (len(rest) > 1):
        free -= replicas[rest[0]]
        shares[rest.pop(0)] = 1
    if tenants := [stage for stage in rest for _ in range(replicas[stage])]:
        if is_known:
            fractions = gpu_shares([plans[stage] for stage in tenants], card)
        else:
            fractions = in_proportion([sizes[stage] for stage in tenants])
        for stage, fraction in zip(tenants, fractions, strict=True):
            shares[stage] = min(shares.get(stage, 1), fraction)
    return shares


def _can_use_gpu(models: Sequence[Model], stage: StageName) -> bool:
    present = [model for model in models if stage in model.spec.stages]
    return not models or any(stage not in model.cpu_stages for model in present)
