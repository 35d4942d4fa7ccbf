"""The Serve replica of a stage: a thin wrapper around `omni_ray.rpc.host.Host`."""

import asyncio
import os
import uuid
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import asdict, dataclass
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError

from deployments.ray_compat import bind_replica_to_node_address, session_folder
from deployments.scaling import BACKLOG
from deployments.telemetry import RayMetrics, forward_logs
from deployments.watchdog import end_replica, frozen_heap, watch
from omni_ray.errors import OmniError, ReferenceLost
from omni_ray.models import load_stage, plan_stage
from omni_ray.models.base import Model
from omni_ray.payload import BULK, Payload, Reference
from omni_ray.rpc.host import Host
from omni_ray.rpc.inventory import Inventory
from omni_ray.rpc.protocol import CallInput, CallOutput, Start
from omni_ray.runtime.core_claims import CoreClaims
from omni_ray.runtime.threads import default_threads
from omni_ray.stages import Runtime, StageName

# Serve cannot send a second message to the replica that took a call, but its actor can run a
# function, which finds the replica's state here. A process holds one replica.
_hosts: list[Host] = []
_parcels: dict[str, Payload] = {}


@dataclass(frozen=True)
class Parcel:
    """A chunk whose bulk waits at the replica, for `collect`."""

    chunk: Payload
    key: str


@dataclass(frozen=True)
class Accepted:
    """A call's first message. An actor's handle is slow to send, so each gateway gets it once."""

    replica: str
    actor: Any = None


def feed(_: object, call_id: str, message: CallInput) -> None:
    """Deliver more input to a running call."""
    _hosts[-1].feed(call_id, message)


def collect(_: object, key: str) -> Payload:
    """Hand over a chunk's bulk. As a task's result, it is the gateway's, and outlives us."""
    return _parcels.pop(key)


def report(_: object = None) -> dict[str, Any] | OmniError:
    """The replica's details for `/health`, or why it cannot serve."""
    try:
        return _hosts[-1].health()
    except OmniError as error:
        return error


class StageReplica:
    """Loads each model's part in one stage, and runs calls on them."""

    def __init__(
        self, stage: StageName, models: Sequence[Model], step_seconds: float, generation: float = 0
    ) -> None:
        forward_logs()
        bind_replica_to_node_address()
        gpus = ray.get_runtime_context().get_assigned_resources().get("GPU", 0)
        _set_visible_devices(ray.get_runtime_context().get_accelerator_ids().get("GPU", ()))
        runtime = Runtime(stage, _threads(), RayMetrics(), gpus, cores=_shared_cores(gpus))
        self._inventory = Inventory.of([model.spec for model in models], generation)
        with frozen_heap():
            plan = plan_stage(models, runtime)
            parts = load_stage(models, runtime, plan)
            self._host = Host(runtime, parts, _fetch, plan.capacity, self._inventory)
        for model in models:
            model.adopt_commit()
        self._actor = ray.get_runtime_context().current_actor
        self._name = serve.get_replica_context().replica_id.unique_id
        self._backlog = runtime.activity.backlog()
        _hosts.append(self._host)
        watch(self._host, runtime, step_seconds)

    async def run(self, start: Start, known: frozenset[str]) -> AsyncGenerator[Any, None]:
        """Yields `Accepted`, then the call's messages, and perhaps an error."""
        try:
            async with aclosing(self._host.run(start)) as messages:
                await anext(messages)
                yield Accepted(self._name, None if self._name in known else self._actor)
                async for message in messages:
                    yield _hold_bulk(message, start.timeout)
        except OmniError as error:
            if isinstance(broken := report(), OmniError):  # not this call's fault
                end_replica(broken.message)
            yield error  # raised, it would be logged with the user's text in it

    async def check_health(self) -> None:
        self._host.health()

    async def record_replica_metadata(self) -> dict[str, Any]:
        """Serve gives this to each gateway's router."""
        return asdict(self._inventory)

    async def record_autoscaling_stats(self) -> dict[str, float]:
        return {BACKLOG: self._backlog()}


def _set_visible_devices(gpus: Sequence[str]) -> None:
    """Hide all other GPUs. Ray sets one vendor's variable, or neither in some ROCm images."""
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        os.environ[name] = ",".join(gpus)


def _hold_bulk(message: CallOutput, timeout: float) -> CallOutput | Parcel:
    if not isinstance(message, Payload) or BULK not in message:
        return message
    key = uuid.uuid4().hex
    _parcels[key] = message.bulk
    asyncio.get_running_loop().call_later(timeout, _parcels.pop, key, None)  # if never collected
    return Parcel(Payload(message, bulk=None), key)


async def _fetch(reference: Reference) -> Payload:
    assert isinstance(reference.handle, ray.ObjectRef)
    try:
        bulk: Payload = await reference.handle
    except RayError as error:
        raise ReferenceLost(f"a tensor was lost on its way ({type(error).__name__})") from None
    return bulk


def _threads() -> int:
    """The CPUs that the replica reserved, or if it reserved under one, the node's."""
    return _reserved_cpus() or default_threads(_node_cpus())


def _shared_cores(gpus: float) -> CoreClaims | None:
    """The node's claims, unless its cores are enough for two replicas' threads at once."""
    if gpus or _reserved_cpus() or 2 * _threads() <= _node_cpus():
        return None
    return CoreClaims(session_folder() / "omni-ray-cores")


def _reserved_cpus() -> int:
    return int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0))


def _node_cpus() -> float:
    own = ray.get_runtime_context().get_node_id()
    (node,) = (node for node in ray.nodes() if node["NodeID"] == own)
    return float(node["Resources"].get("CPU", 1))
