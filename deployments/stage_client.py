"""The gateway's transport to a stage, over Ray.

Output comes back as a Serve stream. Later inputs go straight to the replica's actor, since
Serve's router would pick any replica.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from ray import exceptions, serve
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError, RayServeException
from ray.serve.handle import DeploymentHandle

from deployments import failure_detector, replica
from deployments.placement import Shortage, shortages
from deployments.ray_compat import actor_runner
from omni_ray.errors import OmniError, Overloaded, StageLost, StageSilent, StageUnavailable
from omni_ray.payload import Payload, Reference
from omni_ray.rpc.protocol import Ack, CallInput, CallOutput, Start
from omni_ray.runtime.streams import background, drain, take

REMEMBERED = 64  # replicas
LOOK_SECONDS = 1  # between queries of why a stage has no replica
DEATHS = (
    exceptions.RayActorError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
    exceptions.NodeDiedError,
)


class RayStageClient:
    """A `StageClient` over a Serve handle."""

    def __init__(self, name: str, handle: DeploymentHandle[Any], ping_seconds: float) -> None:
        self.name = name
        self.run = handle.options(method_name="run", stream=True)
        self.detector = failure_detector.detector_for(name)
        self.detector.timeout = ping_seconds
        self.actors: dict[str, Any] = {}  # each replica's `actor_runner`
        self._report = handle.options(method_name="report")
        self._key = serve.get_replica_context().app_name, name
        self._shortage_query: asyncio.Future[Shortage | None] | None = None
        self._queried_at = 0.0

    def connect(self, start: Start) -> "RayConnection":
        return RayConnection(self, start)

    async def check(self) -> None:
        if (shortage := await self._shortage()) and shortage.from_the_start:
            raise StageUnavailable(shortage.reason)

    async def health(self) -> Mapping[str, Any]:
        if shortage := await self._shortage():
            raise StageUnavailable(shortage.reason)
        self.detector.wake()
        with _translate_errors(self.name):
            response: Any = self._report.remote()
            try:
                report: dict[str, Any] | OmniError = await response
            except asyncio.CancelledError:
                response.cancel()
                raise
        if isinstance(report, OmniError):
            raise report
        return report | {"replicas": len(self.detector.routable.keys() - self.detector.suspects)}

    async def _shortage(self) -> Shortage | None:
        if self.detector.routable:
            return None
        is_old = time.monotonic() > self._queried_at + LOOK_SECONDS
        if not self._shortage_query or (is_old and self._shortage_query.done()):
            self._queried_at = time.monotonic()
            self._shortage_query = asyncio.ensure_future(asyncio.to_thread(self._find_shortage))
        done, _ = await asyncio.wait([self._shortage_query], timeout=LOOK_SECONDS)
        return done.pop().result() if done else None

    def _find_shortage(self) -> Shortage | None:
        with suppress(exceptions.RayError, RayServeException):  # the head may be down
            return shortages().get(self._key)
        return None


class _Rerouted(Exception):
    """A call that no replica has taken may have been sent to one that is silent."""


class RayConnection:
    """One call on one replica. Until a replica has accepted it, it may be routed again."""

    def __init__(self, target: RayStageClient, start: Start) -> None:
        self._stage = target
        self._start = start
        self._accepted = asyncio.Event()
        self._replica: str | None = None
        self._run_in_replica: Any = None
        self._inbox: asyncio.Queue[CallOutput | Exception | None] = asyncio.Queue()

    async def messages(self) -> AsyncGenerator[CallOutput, None]:
        with self._stage.detector.watching(lambda: self._replica, self._alarm), ExitStack() as end:
            end.callback(drain, self._inbox)
            while True:
                try:
                    async with (
                        background(self._stream(), self._inbox.put_nowait),
                        background(self._check_placement(), self._inbox.put_nowait),
                    ):
                        while (message := await take(self._inbox)) is not None:
                            yield message
                    return
                except _Rerouted:
                    if self._replica:
                        fate = "died" if self._replica in self._stage.detector.dead else "is silent"
                        raise StageSilent(f"a replica of the {self._stage.name} {fate}") from None

    async def send(self, message: CallInput) -> None:
        await self._accepted.wait()
        with _translate_errors(self._stage.name):
            await self._run_in_replica(replica.feed, self._start.call_id, message)

    def _alarm(self, suspect: str) -> None:
        if self._replica in (None, suspect):
            self._inbox.put_nowait(_Rerouted())

    async def _check_placement(self) -> None:
        while not self._replica:
            await asyncio.sleep(LOOK_SECONDS)
            await self._stage.check()

    async def _stream(self) -> None:
        known = dict(self._stage.actors)
        with _translate_errors(self._stage.name):
            stream: Any = self._stage.run.remote(self._start, frozenset(known))
            try:
                async for message in stream:
                    self._inbox.put_nowait(self._to_protocol(message, known))
            except BaseException:
                stream.cancel()
                raise
        self._inbox.put_nowait(None)

    def _to_protocol(self, message: Any, known: Mapping[str, Any]) -> CallOutput | OmniError:
        if isinstance(message, replica.Accepted):
            self._replica, actors = message.replica, self._stage.actors
            self._run_in_replica = known.get(message.replica) or actor_runner(message.actor)
            if len(actors) > REMEMBERED:
                actors.clear()
            actors[message.replica] = self._run_in_replica
            self._accepted.set()
            return Ack(0)
        if isinstance(message, replica.Parcel):
            assert self._replica
            # The result is never awaited here: only the next stage opens it.
            handle = self._run_in_replica(replica.collect, message.key)
            suspected = partial(self._stage.detector.is_suspected, self._replica)
            return Payload(message.chunk, bulk=Reference(handle, suspected=suspected))
        assert isinstance(message, CallOutput | OmniError)
        return message


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except DEATHS:
        raise StageLost(f"a replica of the {name} died") from None
    except DeploymentUnavailableError:
        raise StageUnavailable(f"the {name} failed to start; see the server's log") from None
    except BackPressureError:
        raise Overloaded(f"the {name}'s queue is full; try again soon") from None
