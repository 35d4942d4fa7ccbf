"""The Serve application. A config names it as `deployments.app:build`."""

import secrets
import time
from contextlib import suppress
from typing import Any

import click
from ray import serve
from ray.serve.config import RequestRouterConfig

from deployments.gateway import Gateway
from deployments.replica import StageReplica
from deployments.telemetry import forward_logs
from omni_ray.checkpoint import FOLDER_PREFIXES, Checkpoint
from omni_ray.config import Args, TurnDetectorConfig, parse
from omni_ray.errors import ConfigError
from omni_ray.models import open_models, stages_of
from omni_ray.watermark import file_name

# A config's `deployments:` list overrides any of these.
DEFAULTS: dict[str, Any] = {
    # Stages take turns on a small machine's cores, so none reserves one.
    "ray_actor_options": {"num_cpus": 0},
    # Admission is the gateway's job. A call that Serve queued could stall its whole request.
    "max_ongoing_requests": 10_000,
    "graceful_shutdown_timeout_s": 600,
    "graceful_shutdown_wait_loop_s": 0.2,
    # Serve replaces a dead replica only once a health check has found it.
    "health_check_period_s": 2,
    "health_check_timeout_s": 10,
    "logging_config": {"enable_access_log": False},  # we log one line for each call
}
# A conversation stays on its gateway, so an old one waits long, beside its successor.
GATEWAY: dict[str, Any] = {"graceful_shutdown_timeout_s": 3600, "max_surge_percent": 100}


def build(args: dict[str, Any]) -> serve.Application:
    forward_logs()
    settings = _pinned(parse(Args, args, "args"))
    models = open_models(settings)  # each holds a commit, so no replica resolves a revision
    for model in models:
        model.adopt_commit()  # or else a replica does, once it has the weights
    limits, stages = settings.limits, {}
    generation = time.time()  # Serve builds the application again for each change of `args`
    common: dict[str, Any] = DEFAULTS | {"max_constructor_retry_count": limits.start_tries}
    router: Any = {"request_router_class": "deployments.router:LiveRouter"}
    for stage in stages_of(models):
        actor = {**DEFAULTS["ray_actor_options"], "num_gpus": max(m.gpus(stage) for m in models)}
        options: dict[str, Any] = common | {
            "ray_actor_options": actor,
            "request_router_config": RequestRouterConfig(**router),
        }
        stages[stage] = serve.deployment(StageReplica, name=stage, **options).bind(
            stage, models, limits.step_seconds, generation
        )
    gateway = serve.deployment(Gateway, name="gateway", **common | GATEWAY)
    specs = [model.spec for model in models]
    return gateway.bind(settings, specs, stages, secrets.token_hex(32), generation)


def _pinned(settings: Args) -> Args:
    """The config, with a commit as the `revision` of its watermark and its turn detector."""
    for key, config in ("watermark", settings.watermark), ("turn_detector", settings.turn_detector):
        # A folder may be on another node.
        if config and config.model and not config.model.startswith(FOLDER_PREFIXES):
            try:
                checkpoint = Checkpoint.locate(config.model, config.revision)
            except ConfigError as error:
                raise ConfigError(f"args.{key}: {error.message}") from None
            if isinstance(config, TurnDetectorConfig):
                file = config.file
            else:
                file = file_name("generator", config.method)
            with suppress(ConfigError):  # which the replica that needs the file will report
                checkpoint.path(file)
                checkpoint.adopt()
            pinned = config.model_copy(update={"revision": checkpoint.revision})
            settings = settings.model_copy(update={key: pinned})
    return settings


def _refuse_serve_build() -> None:
    """`serve build` takes no builder function. This import is all that it runs of our code."""
    command = click.get_current_context(silent=True)
    paths = command.params.get("import_paths", ()) if command else ()
    if {f"{__name__}:build", f"{__name__}.build"}.intersection(paths):
        raise click.ClickException(
            "`serve build` cannot pass the `args` that name the models. "
            "Run `omni-ray config [CONFIG] [--layout LAYOUT]`, which prints a Serve config."
        )


_refuse_serve_build()
