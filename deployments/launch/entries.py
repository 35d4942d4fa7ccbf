"""Reads the GPUs and replicas that an application's `deployments:` list asks for."""

from collections.abc import Sequence
from typing import Any

from omni_ray.models.base import Model
from omni_ray.stages import StageName

Tree = dict[str, Any]


def entries_of(application: Tree) -> dict[str, Tree]:
    return {entry["name"]: entry for entry in application.get("deployments") or ()}


def parallel_gpus(models: Sequence[Model], stage: StageName) -> int:
    """The GPUs that the models' own options demand."""
    return max((model.gpus(stage) for model in models), default=0)


def gpus_of(entry: Tree, default: float = 0) -> float:
    """One replica's GPUs. Serve uses the default only if there are no `ray_actor_options`."""
    if not (options := entry.get("ray_actor_options")):
        return default
    gpus = options.get("num_gpus") if isinstance(options, dict) else None
    return gpus if isinstance(gpus, int | float) else 0


def replicas_of(entry: Tree) -> int:
    """The replicas that a deployment has at the least, once it is in use."""
    count, scaling = entry.get("num_replicas"), entry.get("autoscaling_config")
    if not isinstance(count, int) and isinstance(scaling, dict):
        count = scaling.get("min_replicas")
    return max(count, 1) if isinstance(count, int) else 1
