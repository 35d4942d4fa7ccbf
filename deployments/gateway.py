"""The gateway deployment: the HTTP and WebSocket API over the stages. It loads no model."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException
from ray.serve.handle import DeploymentHandle

from deployments.backpressure import ProxyBackpressure
from deployments.stage_client import RayStageClient
from deployments.telemetry import RayMetrics, cluster_metrics, forward_logs
from deployments.watchdog import frozen_heap
from omni_ray.api.app import create_app
from omni_ray.api.keys import keys_file, keys_from_environment
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.api.traces import Traces
from omni_ray.config import Args
from omni_ray.pipeline import Pipeline
from omni_ray.stages import ModelSpec, StageName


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
        limits, metrics = args.limits, RayMetrics()
        clients = {
            name: RayStageClient(name, it, limits.ping_seconds) for name, it in stages.items()
        }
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
        self._context, self._gateways = serve.get_replica_context(), 1

    def __serve_build_asgi_app__(self) -> FastAPI:
        with frozen_heap():
            app = create_app(self._service)
        app.get("/metrics", include_in_schema=False)(cluster_metrics)
        app.add_middleware(ProxyBackpressure)
        return app

    def _count_gateways(self) -> int:
        with suppress(RayError, RayServeException, KeyError):  # the head may be down
            application = serve.status().applications[self._context.app_name]
            states = application.deployments[self._context.deployment].replica_states
            self._gateways = sum(count for state, count in states.items() if state == "RUNNING")
        return max(self._gateways, 1)
