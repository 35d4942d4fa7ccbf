"""The Serve application. A config names it as `deployments.app:build`."""

import secrets
from typing import Any

from ray import serve

from deployments.gateway import Gateway
from deployments.stage import StageReplica
from deployments.telemetry import forward_logs
from omni_ray.config import Args, parse
from omni_ray.models import open_models, stages_of

# A config's `deployments:` list overrides any of these.
DEFAULTS: dict[str, Any] = {
    # Stages take turns on a small machine's cores, so none reserves one.
    "ray_actor_options": {"num_cpus": 0},
    # Admission is the gateway's job. A call that Serve queued could stall its whole request.
    "max_ongoing_requests": 10_000,
    "graceful_shutdown_timeout_s": 600,
    "graceful_shutdown_wait_loop_s": 0.2,
    "max_constructor_retry_count": 1,  # a model that cannot load will not load next time
    "logging_config": {"enable_access_log": False},  # we log one line for each call
}


def build(args: dict[str, Any]) -> serve.Application:
    forward_logs()
    settings = parse(Args, args, "args")
    models = open_models(settings)
    stages = {}
    for stage in stages_of(models):
        actor = {**DEFAULTS["ray_actor_options"], "num_gpus": max(m.gpus(stage) for m in models)}
        options: dict[str, Any] = DEFAULTS | {"name": stage, "ray_actor_options": actor}
        stages[stage] = serve.deployment(StageReplica, **options).bind(stage, models)
    gateway = serve.deployment(Gateway, name="gateway", **DEFAULTS)
    specs = [model.spec for model in models]
    return gateway.bind(settings, specs, stages, secrets.token_hex(32))
