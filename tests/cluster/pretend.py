"""The real application with scripted models, which start at once and accept pretend GPUs."""

import asyncio
import json
import os
import time
from pathlib import Path

import ray

from deployments import app
from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError, StageFailed
from omni_ray.models.base import Model
from omni_ray.runtime import memory
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.memory import GIB, MemoryNeeds
from tests import scripted
from tests.e2e.probe import note, pressed, switch

POISON, STICKY, SICKENING, GATED = 666, 777, 888, 999  # numbers that the vocoder is asked to say


class PretendModel(Model):
    def __init__(self, config):
        super().__init__(Checkpoint.locate(str(Path(__file__).parent)), config, "args")

    @staticmethod
    def recognises(checkpoint):
        return False

    def describe(self, where):
        return scripted.SPEC

    def weight_files(self):
        return []

    def load(self, runtime):
        while switch(f"slow-{runtime.stage}").exists():
            time.sleep(0.05)
        if switch(f"break-{runtime.stage}").exists():
            raise ConfigError("a file is missing")
        context = ray.get_runtime_context()
        seen = [os.environ.get(f"{vendor}_VISIBLE_DEVICES") for vendor in ("CUDA", "HIP")]
        place = {"stage": runtime.stage, "node": context.get_node_id(), "visible": seen}
        place |= {"labels": context.get_node_labels(), "gpus": runtime.gpus}
        note("places", json.dumps(place | {"memory": runtime.gpu_memory}))
        if runtime.stage == "vocoder":
            return Vocoder(runtime)
        return scripted.Script(vars(scripted)[runtime.stage])


class SizedModel(PretendModel):
    """On a pretend GPU of 8 GiB, half of which holds two of its streams."""

    def __setstate__(self, state):  # in the replica
        vars(self).update(state)
        memory.gpu_bytes = lambda: 8 * GIB

    def memory(self, runtime):
        return MemoryNeeds(weights=GIB, stream_cache=GIB, least_cache=GIB)


class Vocoder:
    def __init__(self, runtime):
        self._worker = Batcher(lambda batch: [*map(self._step, batch)], runtime)
        self._broken = False

    async def run(self, call):
        async for chunk in scripted.vocoder(call):
            (number,) = scripted.spoken([chunk])
            await self._worker.submit(number)
            if number == GATED:
                note("gated", os.getpid())
            while number == GATED and switch("gate").exists():  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            yield chunk

    def check_health(self):
        if self._broken:
            raise StageFailed("the engine has died")

    def _step(self, number):
        if number == POISON:
            note("poisoned", os.getpid())
            time.sleep(0.3)  # so that what came before has left
            os._exit(1)
        if number == STICKY and pressed("stick"):
            time.sleep(10**6)
        if number == SICKENING and pressed("sicken"):
            self._broken = True
            raise RuntimeError


def _build(args, model):
    app.open_models = lambda settings: [model(next(iter(settings.roles.values())))]
    return app.build(args)


def build(args):
    return _build(args, PretendModel)


def build_sized(args):
    return _build(args, SizedModel)
