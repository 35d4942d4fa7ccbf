"""How many workers a batch gets, and each one's cores, GPUs and stage plans."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from deployments.launch.entries import Tree, entries_of, gpus_of
from deployments.launch.fit import too_few_gpus
from deployments.launch.shares import share_gpus
from omni_ray.archive.job import BatchJob
from omni_ray.config import Settings
from omni_ray.errors import ConfigError
from omni_ray.models import plan_stage
from omni_ray.models.plan import StagePlan
from omni_ray.runtime import memory
from omni_ray.runtime.threads import MOST
from omni_ray.stages import Runtime, StageName

NodeResources = Mapping[str, float]
CPU_WORKER_CORES = 2
FILES_AT_ONCE, FILES_AT_ONCE_ON_GPU = 8, 32


class PoolOptions(Settings):
    """The command's flags for the pool. Any that is left out follows the config and the cluster."""

    workers: int | None = None
    cpus: int | None = None
    gpus: float | None = None
    concurrency: int | None = None


@dataclass(frozen=True)
class PoolSize:
    workers: int
    cpus: int
    gpus: float
    concurrency: int  # files in each worker

    @classmethod
    def of(
        cls, options: PoolOptions, job: BatchJob, gpus: float, nodes: Sequence[NodeResources]
    ) -> Self:
        """With no `workers`, it fills the nodes. It is at least 1, so that a cluster scales up."""
        able = [node for node in nodes if workers_that_fit(node, 1, gpus)]
        if gpus:
            each = [min(node["CPU"] // workers_that_fit(node, 1, gpus), MOST) for node in able]
        else:
            each = [min(node["CPU"], CPU_WORKER_CORES) for node in able]
        cpus = options.cpus or job.model.config.threads or max(int(min(each, default=1)), 1)
        room = sum(workers_that_fit(node, cpus, gpus) for node in nodes)
        concurrency = options.concurrency or (FILES_AT_ONCE_ON_GPU if gpus else FILES_AT_ONCE)
        return cls(options.workers or max(room, 1), cpus, gpus, concurrency)

    @property
    def each(self) -> str:
        gpus = f" and {self.gpus:g} GPU{'s' * (self.gpus > 1)}" if self.gpus else ""
        return f"{self.cpus} CPU{'s' * (self.cpus > 1)}{gpus}"


def workers_that_fit(node: NodeResources, cpus: int, gpus: float) -> int:
    by_cores, present = int(node.get("CPU", 0) // cpus), node.get("GPU", 0)
    if not gpus:
        return by_cores
    # A fraction cannot span two GPUs.
    by_gpus = present // gpus if gpus >= 1 else present * math.floor(1 / gpus + 1e-6)
    return min(by_cores, int(by_gpus))


def worker_gpus(options: PoolOptions, job: BatchJob, application: Tree, here: bool) -> float:
    """A whole GPU, if the config puts any of the job's stages on one."""
    entries, model = entries_of(application), job.model
    parallel = max(model.gpus(stage) for stage in job.stages)
    is_placed = any(gpus_of(entries.get(stage, {})) for stage in _gpu_stages(job))
    gpus = max(parallel, is_placed) if options.gpus is None else options.gpus
    if gpus > 1 and gpus != int(gpus):
        raise ConfigError("--gpus is a whole number, or less than 1")
    if gpus and not _gpu_stages(job):
        raise ConfigError(f"'{model.spec.name}' can use only the CPU")
    if here and gpus and gpus > (present := memory.gpu_count()):
        raise ConfigError(f"{too_few_gpus(gpus, present)}; `--gpus 0` runs it on the CPU")
    return float(gpus)


def stage_plans(job: BatchJob, gpus: float) -> list[StagePlan]:
    """Divide a worker's own GPU among the stages, as the `one-gpu` layout would."""
    shares: dict[StageName, float] = {}
    if gpus:
        entries: dict[StageName, Tree] = {stage: {} for stage in _gpu_stages(job)}
        whole = memory.gpu_bytes()
        card = int(whole * min(gpus, 1)) if whole else None
        shares = share_gpus(entries, job.models, math.ceil(gpus), card)
    return [
        plan_stage(job.models, Runtime(stage, 1, gpus=shares.get(stage, 0) * min(gpus, 1)))
        for stage in job.stages
    ]


def _gpu_stages(job: BatchJob) -> list[StageName]:
    return [stage for stage in job.stages if stage not in job.model.cpu_stages]
