"""The whole pipeline in one process, with no Ray: for scripts, tests and comparisons."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from omni_ray.config import Args
from omni_ray.models import load_stage, open_models, stages_of
from omni_ray.payload import BULK, Payload, Reference
from omni_ray.pipeline import Pipeline
from omni_ray.rpc.host import Host
from omni_ray.rpc.protocol import CallInput, CallOutput, Start
from omni_ray.runtime.metrics import Metrics, NoMetrics
from omni_ray.runtime.threads import default_threads
from omni_ray.stages import Runtime, Stage


def load_pipeline(args: Args, metrics: Metrics | None = None) -> Pipeline:
    """Load every stage of the config's models here, downloading what is missing."""
    models = open_models(args)
    stages = {}
    for stage in stages_of(models):
        runtime = Runtime(stage, default_threads(), metrics or NoMetrics())
        stages[stage] = LocalStage(runtime, load_stage(models, runtime))
    for model in models:
        model.checkpoint.adopt()
    specs = [model.spec for model in models]
    return Pipeline(specs, stages, args.limits.stage_seconds, lexicon=args.lexicon)


class LocalStage:
    """A `StageClient` whose one replica is in this process. `models` is from `load_stage`."""

    def __init__(self, runtime: Runtime, models: Mapping[str, Stage]) -> None:
        self.host = Host(runtime, models, _fetch)

    def connect(self, opening: Start) -> "LocalConnection":
        return LocalConnection(self.host, opening)

    async def check(self) -> None:
        """Never raises: the replica is always there."""

    async def health(self) -> Mapping[str, Any]:
        return self.host.health()


class LocalConnection:
    def __init__(self, host: Host, opening: Start) -> None:
        self._host = host
        self._start = opening
        self._open = asyncio.Event()

    async def messages(self) -> AsyncGenerator[CallOutput, None]:
        async with aclosing(self._host.run(self._start)) as messages:
            async for message in messages:
                self._open.set()
                if isinstance(message, Payload) and BULK in message:
                    message = Payload(message, bulk=Reference(message.bulk))
                yield message

    async def send(self, feed: CallInput) -> None:
        await self._open.wait()
        self._host.feed(self._start.call_id, feed)


async def _fetch(reference: Reference) -> Payload:
    assert isinstance(reference.handle, Payload)
    return reference.handle
