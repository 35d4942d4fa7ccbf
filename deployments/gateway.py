"""The gateway deployment: the HTTP and WebSocket API over the stages. It loads no model."""

import asyncio
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from deployments.backpressure import ProxyBackpressure
from deployments.ray_compat import bind_replica_to_node_address
from deployments.stage_client import RayStageClient
from deployments.telemetry import RayMetrics, cluster_metrics, forward_logs
from deployments.watchdog import frozen_heap
from omni_ray.api.app import create_app
from omni_ray.api.keys import keys_file, keys_from_environment
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.api.traces import Traces
from omni_ray.api.webrtc.registry import CallRegistry
from omni_ray.config import Args
from omni_ray.errors import StageUnavailable
from omni_ray.pipeline import Pipeline
from omni_ray.stages import ModelSpec, StageName

HANG_UP_SECONDS = 5


@serve.ingress()
class Gateway:
    def __init__(
        self,
        args: Args,
        specs: Sequence[ModelSpec],
        stages: Mapping[StageName, DeploymentHandle[Any]],
        default_secret: str,
        generation: float = 0,
    ) -> None:
        forward_logs()
        bind_replica_to_node_address()
        tempfile.gettempdir()  # Python chooses once, and would pass over a TMPDIR that is full
        self._context, self._gateways = serve.get_replica_context(), 1
        self._handle: DeploymentHandle[Any] | None = None  # to this deployment
        limits, metrics = args.limits, RayMetrics()
        is_first_start = self._replica_states().keys() <= {"STARTING"}
        clients = {
            name: RayStageClient(name, handle, limits.ping_seconds, is_first_start)
            for name, handle in stages.items()
        }
        self._calls = CallRegistry(self._hang_up_everywhere)
        self._service = Service(
            Pipeline(specs, clients, limits.stage_seconds, metrics, generation, args.lexicon),
            args,
            Signer(os.environ.get("OMNI_RAY_SECRET") or default_secret),
            keys_from_environment(),
            metrics,
            count_gateways=self._count_gateways,
            keys_file=keys_file(),
            traces=Traces.from_environment(),
        )

    def __serve_build_asgi_app__(self) -> FastAPI:
        with frozen_heap():
            app = create_app(self._service, self._calls)
        app.get("/metrics", include_in_schema=False)(cluster_metrics)
        app.add_middleware(ProxyBackpressure)
        return app

    async def drain(self) -> bool:
        """Refuse new work, and wait for the rest. False means that the deadline cut some."""
        finished = await self._service.drain.run(self._service.args.limits.drain_seconds)
        await asyncio.to_thread(self._service.traces.close)  # the launcher runs no destructor
        return finished

    async def hang_up(self, call_id: str, key_name: str | None) -> bool:
        """End a WebRTC call, if this replica has it."""
        return self._calls.hang_up_here(call_id, key_name)

    async def _hang_up_everywhere(self, call_id: str, key_name: str | None) -> bool:
        """Serve sends a request to any gateway, and only one has the call."""
        try:
            async with asyncio.timeout(HANG_UP_SECONDS):
                replies = (await self._gateway_handle()).broadcast("hang_up", call_id, key_name)
                results = await replies.results_async(return_exceptions=True)
        except (TimeoutError, RayError, RayServeException):
            raise StageUnavailable("a gateway did not answer, so the call may go on") from None
        return any(result is True for result in results)

    async def _gateway_handle(self) -> DeploymentHandle[Any]:
        if not self._handle:
            names = self._context.deployment, self._context.app_name
            self._handle = await asyncio.to_thread(serve.get_deployment_handle, *names)
        return self._handle

    def _count_gateways(self) -> int:
        if states := self._replica_states():
            self._gateways = states.get("RUNNING", 0)
        return max(self._gateways, 1)

    def _replica_states(self) -> Mapping[str, int]:
        """How many of this application's gateways are in each state."""
        with suppress(RayError, RayServeException, KeyError):  # the head may be down
            application = serve.status().applications[self._context.app_name]
            states = application.deployments[self._context.deployment].replica_states
            return {str(state): count for state, count in states.items()}
        return {}
