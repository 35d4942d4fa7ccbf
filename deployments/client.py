"""The gateway's way to a stage, over Ray.

Output comes back as a Serve stream. Later inputs go straight to the replica's actor, since
Serve's router would pick any replica.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ray.exceptions import ObjectLostError, RayActorError
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from deployments import stage
from omni_ray.errors import OmniError, Overloaded, StageLost
from omni_ray.payload import Payload, Reference
from omni_ray.transport import Feed, Opening, Taken

REMEMBERED = 64  # replicas


class RayStage:
    def __init__(self, name: str, handle: DeploymentHandle[Any]) -> None:
        self._name = name
        self._run = handle.options(method_name="run", stream=True)
        self._report = handle.options(method_name="report")
        self._replicas: dict[str, Any] = {}

    def connect(self, opening: Opening) -> "RayConnection":
        return RayConnection(self._name, self._run, opening, self._replicas)

    async def health(self) -> Mapping[str, Any]:
        with _named_errors(self._name):
            response: Any = self._report.remote()
            try:
                report: dict[str, Any] | OmniError = await response
            except asyncio.CancelledError:
                response.cancel()
                raise
        if isinstance(report, OmniError):
            raise report
        return report


class RayConnection:
    def __init__(
        self, name: str, handle: DeploymentHandle[Any], opening: Opening, replicas: dict[str, Any]
    ) -> None:
        self._replicas = replicas  # shared by all calls
        self._known = dict(replicas)
        self._name = name
        self._handle = handle
        self._opening = opening
        self._accepted = asyncio.Event()
        self._replica: Any = None

    async def messages(self) -> AsyncGenerator[Payload | Taken, None]:
        with _named_errors(self._name):
            stream: Any = self._handle.remote(self._opening, frozenset(self._known))
            try:
                async for message in stream:
                    yield self._unpacked(message)
            except BaseException:
                stream.cancel()
                raise

    async def send(self, feed: Feed) -> None:
        await self._accepted.wait()
        with _named_errors(self._name):
            await self._replica.remote(stage.feed, self._opening.call_id, feed)

    def _unpacked(self, message: Any) -> Payload | Taken:
        if isinstance(message, OmniError):
            raise message
        if isinstance(message, stage.Accepted):
            self._replica = self._known.get(message.replica) or message.actor.__ray_call__
            if len(self._replicas) > REMEMBERED:
                self._replicas.clear()
            self._replicas[message.replica] = self._replica
            self._accepted.set()
            return Taken(0)
        if isinstance(message, stage.Parcel):
            # The result is never awaited here: only the next stage opens it.
            bulk = Reference(self._replica.remote(stage.collect, message.key))
            return Payload(message.chunk, bulk=bulk)
        assert isinstance(message, Payload | Taken)
        return message


@contextmanager
def _named_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (RayActorError, ObjectLostError):
        raise StageLost(f"a replica of the {name} died") from None
    except DeploymentUnavailableError:
        raise StageLost(f"the {name} failed to start; see the server's log") from None
    except BackPressureError:
        raise Overloaded(f"the {name}'s queue is full; try again soon") from None
