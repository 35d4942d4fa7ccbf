"""Loads a family's stages into this process, through the interface that a replica uses."""

import importlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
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
from omni_ray.models import load_stage, open_models, stages_of
from omni_ray.payload import Payload
from omni_ray.pipeline import Pipeline
from omni_ray.runtime.metrics import BATCH_SIZE, COMPUTE_TIME, Metric
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Call, Runtime, Stage


def write_checkpoint(family: Family, size: Size, folder: Path, device: torch.device) -> Checkpoint:
    module = importlib.import_module(f"{__package__}.checkpoints.{family.name.replace('-', '_')}")
    checkpoint: Checkpoint = module.write(folder, size, device)
    return checkpoint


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
    """A family's pipeline. A stage whose share is 0, or not given, runs on the CPU."""

    def __init__(
        self,
        family: Family,
        checkpoint: Checkpoint,
        options: Mapping[str, Any],
        shares: Mapping[StageName, float],
        threads: int,
    ) -> None:
        self.steps, self.load_seconds = Steps(), dict[StageName, float]()
        self.calls: dict[StageName, list[RecordedCall]] | None = None  # set it to record them
        args = {family.role: {"model": checkpoint.name, **family.options, **options}}
        with mock.patch.object(Checkpoint, "locate", return_value=checkpoint):
            models = open_models(Args.model_validate(args))
        stages = {}
        for name in stages_of(models):
            began, runtime = (
                time.monotonic(),
                Runtime(name, threads, self.steps, shares.get(name, 0)),
            )
            # A stage's limit on its process's memory would bind all the stages here.
            with mock.patch("torch.cuda.set_per_process_memory_fraction"):
                parts = load_stage(models, runtime)
            stages[name] = LocalStage(
                runtime, {task: _Tap(part, name, self) for task, part in parts.items()}
            )
            self.load_seconds[name] = time.monotonic() - began
        self.pipeline = Pipeline([model.spec for model in models], stages)
