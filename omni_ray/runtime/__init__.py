"""What a stage runs on: its `Runtime`, batching, pacing, threads, metrics and async helpers."""

from collections.abc import Callable
from dataclasses import dataclass, field

from omni_ray.messages import StageName
from omni_ray.runtime.activity import Activity
from omni_ray.runtime.core_claims import CoreClaims
from omni_ray.runtime.metrics import Metrics, NoMetrics


@dataclass(frozen=True)
class Runtime:
    """The resources that a replica gives each model that it hosts."""

    stage: StageName
    threads: int
    metrics: Metrics = field(default_factory=NoMetrics)
    gpus: float = 0  # that the replica reserved
    gpu_memory: float = 1  # the share of each that one model may fill
    activity: Activity = field(default_factory=Activity, compare=False)
    cache_bytes: int | None = None  # for one model's KV caches and stream state, if planned
    # Each raises if the replica's device is lost. Whatever opens the device adds one.
    health_checks: set[Callable[[], None]] = field(default_factory=set, compare=False)
    cores: CoreClaims | None = field(default=None, compare=False)  # if other replicas use them too
