"""The gateway's transport to a stage, over Ray.

Output comes back as a Serve stream. Later inputs go straight to the replica's actor, since
Serve's router would pick any replica.
"""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from ray import exceptions, serve
from ray.serve.exceptions import BackPressureError, DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from deployments import failure_detector, replica
from deployments.controller_query import ControllerQuery
from deployments.placement import deployment_state
from deployments.ray_compat import actor_runner, replica_actor
from omni_ray.errors import Loading, OmniError, Overloaded, StageLost, StageSilent, StageUnavailable
from omni_ray.payload import Payload, Reference
from omni_ray.rpc.protocol import Ack, CallInput, CallOutput, Start
from omni_ray.runtime.streams import background, drain, stop, take

REMEMBERED = 64  # replicas
LOOK_SECONDS = 1  # between queries of why a stage has no replica
HEALTH_LOOK_SECONDS = 0.25  # for the answer to one
DEATHS = (
    exceptions.RayActorError,
    exceptions.ObjectLostError,
    exceptions.OutOfMemoryError,
    exceptions.NodeDiedError,
)


class RayStageClient:
    """A `StageClient` over a Serve handle."""

    def __init__(
        self,
        name: str,
        handle: DeploymentHandle[Any],
        ping_seconds: float,
        is_first_start: bool = False,
    ) -> None:
        """Calls to a stage that is loading are refused in a first start, and wait in an update."""
        self.name = name
        self.run = handle.options(method_name="run", stream=True)
        self.detector = failure_detector.detector_for(name)
        self.detector.timeout = ping_seconds
        self.actors: dict[str, Any] = {}  # each replica's `actor_runner`
        self._is_first_start = is_first_start
        application = serve.get_replica_context().app_name
        self._state = ControllerQuery(partial(deployment_state, application, name))

    def connect(self, start: Start) -> "RayConnection":
        return RayConnection(self, start)

    async def check(self) -> None:
        if self.detector.routable or not (state := await self._state.answer(LOOK_SECONDS)):
            return
        if state.shortage and state.shortage.from_the_start:
            raise StageUnavailable(state.shortage.reason)
        if self._is_first_start and state.is_deploying and not self.detector.has_had_replicas:
            raise Loading(f"the server is loading the {self.name}")

    async def health(self) -> Mapping[str, Any]:
        self.detector.wake()
        if report := await self._first_report():
            live = self.detector.routable.keys() - self.detector.suspects
            return report | {"replicas": len(live)}
        if state := await self._state.answer(HEALTH_LOOK_SECONDS):
            if state.shortage:
                raise StageUnavailable(state.shortage.reason)
            if state.has_failed:
                raise _failed_to_start(self.name)
            if state.is_scaled_to_zero:  # a request would wake it
                return {"calls": 0, "replicas": 0}
        elif self.detector.has_had_replicas:
            raise StageUnavailable(f"the {self.name} has no replica")
        doing = "being replaced" if self.detector.has_had_replicas else "loading"
        return {"status": "loading", "reason": f"the {self.name} is {doing}"}

    async def _first_report(self) -> dict[str, Any] | None:
        """The report of the quickest replica that can serve. None if none is alive.

        It asks their actors, since Serve's router would queue the question behind every call, and
        hold it until a dead replica had been replaced.
        """
        actors = map(replica_actor, self.detector.routable.values())
        asked = [asyncio.ensure_future(actor_runner(it)(replica.report)) for it in actors]
        problem = None
        try:
            for answer in asyncio.as_completed(asked):
                with suppress(*DEATHS):
                    report: dict[str, Any] | OmniError = await answer
                    if not isinstance(report, OmniError):
                        return report
                    problem = report
        finally:
            await stop(*asked)
        if problem:
            raise problem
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
            await self._stage.check()
            await asyncio.sleep(LOOK_SECONDS)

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


def _failed_to_start(name: str) -> StageUnavailable:
    return StageUnavailable(f"the {name} failed to start; see the server's log")


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except DEATHS:
        raise StageLost(f"a replica of the {name} died") from None
    except DeploymentUnavailableError:
        raise _failed_to_start(name) from None
    except BackPressureError:
        raise Overloaded(f"the {name}'s queue is full; try again soon") from None
