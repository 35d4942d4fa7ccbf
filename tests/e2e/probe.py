"""The real application with probes in it. A test steers and watches it through files."""

import asyncio
import os
import signal
from contextlib import aclosing, suppress
from pathlib import Path

import numpy as np
import ray

from deployments import app, stage
from deployments.gateway import Gateway
from omni_ray.models import open_models
from omni_ray.payload import Payload, Reference


def switch(name):
    return Path(os.environ["PROBE_FOLDER"], name)


def note(name, line):
    with switch(f"{name}.log").open("a") as file:
        print(line, file=file)


def pressed(name):
    with suppress(FileNotFoundError):
        switch(name).unlink()
        return True


class ProbedStage:
    def __init__(self, name, part):
        self.name, self.part, self.check_health = name, part, part.check_health

    async def run(self, call):
        text = ""
        async with aclosing(self.part.run(call)) as chunks:
            async for chunk in chunks:
                note(self.name, len(chunk.get("audio", ())))
                yield chunk
                text += chunk.get("text", "")
                while ". " in text and switch(f"hold-{self.name}").exists():  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
                if pressed(f"kill-{self.name}"):
                    await asyncio.sleep(0.2)
                    os.kill(os.getpid(), signal.SIGKILL)
                if pressed(f"fail-{self.name}"):
                    raise RuntimeError("on purpose")
                if pressed(f"lose-{self.name}"):
                    stage._parcels = Forgetful(stage._parcels)


class Forgetful(dict):
    def __setitem__(self, key, value):
        stage._parcels = dict(self)


class ProbedModel:
    def __init__(self, model):
        self.model = model

    def __getattr__(self, name):
        if name == "model" or name.startswith("__"):  # pickle asks before there is a model
            raise AttributeError(name)
        return getattr(self.model, name)

    def load(self, runtime):
        return ProbedStage(runtime.stage, self.model.load(runtime))


class ProbedGateway(Gateway):
    async def __init__(self, *args):
        construct = Payload.__init__

        def watched(payload, *fields, **more):  # unpickling a payload also comes here
            construct(payload, *fields, **more)
            for key, value in payload.items():
                if isinstance(value, np.ndarray):
                    note("gateway", key)
                if isinstance(value, Reference) and isinstance(value.handle, ray.ObjectRef):
                    note("gateway", "reference")

        Payload.__init__ = watched
        await super().__init__(*args)


def build(args):
    app.open_models = lambda settings: [ProbedModel(model) for model in open_models(settings)]
    app.Gateway = ProbedGateway
    return app.build(args)
