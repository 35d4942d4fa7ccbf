"""Loads a family's stages into this process, through the interface that a replica uses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from benchmarks.gpu_check.checkpoints import Size
from benchmarks.gpu_check.families import Family
from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Args
from omni_ray.in_process import LocalStage
from omni_ray.messages import Chunks, StageName
from omni_ray.models import load_stage, open_models
from omni_ray.models.base import Model
from omni_ray.models.plan import StagePlan, gpu_shares
from omni_ray.payload import Payload
from omni_ray.pipeline import Pipeline
from omni_ray.runtime import memory
from omni_ray.runtime.metrics import BATCH_SIZE, COMPUTE_TIME, Metric
from omni_ray.runtime.streams import stream_of
from omni_ray.runtime.threads import default_threads
from omni_ray.stages import Call, Runtime, Stage


def writer(family: Family) -> Callable[[Path, Size, torch.device], Checkpoint]:
    """Imports only this family, so that a library which lacks another does not stop it."""
    module = import_module(f"{__package__}.checkpoints.{family.name.replace('-', '_')}")
    write: Callable[[Path, Size, torch.device], Checkpoint] = module.write
    return write


class Steps:
    """`Metrics` that keep each stage's step times and batch sizes."""

    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = {}
        self.batches: dict[str, list[float]] = {}

    def record(self, metric: Metric, value: float, **labels: str) -> None:
        if metric in (COMPUTE_TIME, BATCH_SIZE):
            kept = self.seconds if metric == COMPUTE_TIME else self.batches
            kept.setdefault(labels["stage"], []).append(value)

    def clear(self) -> None:
        self.seconds, self.batches = {}, {}


@dataclass
class RecordedCall:
    stage: Stage
    request: Payload
    inputs: list[Payload] = field(default_factory=list)

    @property
    def task(self) -> str:
        return self.request.need("task", str)

    async def replay(self) -> list[Payload]:
        return [chunk async for chunk in self.stage.run(Call(self.request, stream_of(self.inputs)))]


@dataclass
class _Tap:
    """A stage whose calls can be recorded, to be given to it again."""

    stage: Stage
    name: StageName
    loaded: "Loaded"

    def run(self, call: Call) -> Chunks:
        if self.loaded.calls is None:
            return self.stage.run(call)
        recorded = RecordedCall(self.stage, call.request)
        self.loaded.calls.setdefault(self.name, []).append(recorded)

        async def inputs() -> Chunks:
            async for payload in call.inputs:
                recorded.inputs.append(payload)
                yield payload

        return self.stage.run(Call(call.request, inputs(), call.emitted))

    def check_health(self) -> None:
        self.stage.check_health()


class Loaded:
    """A family's pipeline, on the CPU or on one GPU, with caches for `streams` typical streams."""

    def __init__(
        self,
        family: Family,
        checkpoint: Checkpoint,
        options: Mapping[str, Any],
        on_gpu: bool,
        streams: int,
    ) -> None:
        self.family, self.steps = family, Steps()
        self.calls: dict[StageName, list[RecordedCall]] | None = None  # set it to record them
        args = {family.role: {"model": checkpoint.name, **family.options, **options}}
        with mock.patch.object(Checkpoint, "locate", return_value=checkpoint):
            (self._model,) = open_models(Args.model_validate(args))
        self._stages: dict[StageName, LocalStage] = {}
        self.plans = _plans(self._model, on_gpu, streams)

    @cached_property
    def pipeline(self) -> Pipeline:
        """Load each of the `plans` first."""
        return Pipeline([self._model.spec], self._stages)

    def load(self, plan: StagePlan) -> None:
        runtime = Runtime(plan.stage, default_threads(), self.steps, plan.gpus)
        # A stage's limit on its process's memory would bind all the stages here.
        with mock.patch("torch.cuda.set_per_process_memory_fraction"):
            parts = load_stage([self._model], runtime, plan)
        taps = {task: _Tap(part, plan.stage, self) for task, part in parts.items()}
        self._stages[plan.stage] = LocalStage(runtime, taps)


def _plans(model: Model, on_gpu: bool, streams: int) -> list[StagePlan]:
    """As the `one-gpu` layout divides the card, but no cache is larger than the streams need."""

    def plan(stage: StageName, gpus: float) -> StagePlan:
        return StagePlan.of([model], Runtime(stage, 1, gpus=gpus))

    card, stages = memory.gpu_bytes() if on_gpu else None, model.spec.stages
    placed = [stage for stage in stages if on_gpu and stage not in model.cpu_stages]
    shares = gpu_shares([plan(stage, 1) for stage in placed], card) if placed else []
    plans = []
    for stage in stages:
        fitted = plan(stage, shares[placed.index(stage)] if stage in placed else 0).fit(card)
        (part,) = fitted.models
        if part.needs and part.cache is not None:
            enough = max(streams * part.needs.stream_cache, part.needs.least_cache)
            fitted = replace(fitted, models=(replace(part, cache=min(part.cache, enough)),))
        plans.append(fitted)
    return plans
