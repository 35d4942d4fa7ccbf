"""The real application with probes in it. A test steers and watches it through files."""

import asyncio
import os
import secrets
import signal
import time
from contextlib import aclosing, suppress
from pathlib import Path

import numpy as np
import ray

from deployments import app, replica
from deployments.gateway import Gateway
from omni_ray.models import open_models
from omni_ray.payload import Payload, Reference
from omni_ray.runtime.streams import numbered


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
            async for number, chunk in numbered(chunks, 0):
                await self.halt_at(f"{call.request['task']} {number}")
                with switch(f"{self.name}.times").open("a") as file:
                    print(time.time(), file=file)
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
                    replica._parcels = Forgetful(replica._parcels)

    async def halt_at(self, point):
        with suppress(FileNotFoundError):
            if switch(f"halt-{self.name}").read_text() == point and pressed(f"halt-{self.name}"):
                switch("halted").write_text(str(os.getpid()))
                await asyncio.Event().wait()


class Forgetful(dict):
    def __setitem__(self, key, value):
        replica._parcels = dict(self)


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
        secrets.randbits = lambda _: 1  # the seed of a request that gives none
        await super().__init__(*args)


def build(args):
    app.open_models = lambda settings: [ProbedModel(model) for model in open_models(settings)]
    app.Gateway = ProbedGateway
    return app.build(args)
