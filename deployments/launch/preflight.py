"""Finds what is wrong with a Serve config before Ray starts, and downloads its models."""

import logging
import socket
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ray.serve.config import AutoscalingConfig
from ray.serve.schema import (
    DeploymentSchema,
    HTTPOptionsSchema,
    RayActorOptionsSchema,
    ServeApplicationSchema,
    ServeDeploySchema,
)

from deployments.launch.entries import entries_of, gpus_of, parallel_gpus, replicas_of
from deployments.launch.fit import ApplicationPlan, Hardware, too_few_gpus
from deployments.launch.layouts import IMPORT_PATHS, apply_layout, load, without_unused_stages
from deployments.placement import matches
from omni_ray.api.keys import KeyRing, keys_file, keys_from_environment
from omni_ray.api.traces import Traces
from omni_ray.config import Args, explain, parse
from omni_ray.errors import ConfigError
from omni_ray.media.smart_turn import SmartTurn
from omni_ray.models import open_models, stages_of
from omni_ray.models.base import Model
from omni_ray.runtime import memory
from omni_ray.stages import STAGES
from omni_ray.voices.store import VoiceStore

logger = logging.getLogger("omni_ray.preflight")


def read_config(
    path: Path, http: dict[str, Any], layout: str | None = None, card: int | None = None
) -> dict[str, Any]:
    """A checked config. `http` overrides its `http_options`, whose default here is loopback."""
    config = _checked(load(path), path)
    if layout:
        config = _checked(apply_layout(config, layout, card), Path(layout))
    else:
        config["applications"] = list(map(without_unused_stages, config["applications"]))
    options = {"host": "127.0.0.1", "port": 8000, **config.get("http_options", {}), **http}
    return {**config, "http_options": options}


def _checked(config: Any, path: Path) -> dict[str, Any]:
    if not isinstance(config, dict):
        raise ConfigError(f"{path} is no Serve config: it needs an `applications` list")
    try:
        ServeDeploySchema.model_validate(config)
    except ValidationError as error:
        raise ConfigError(explain(error, path.name)) from None
    _check_keys(config, ServeDeploySchema, "the config")
    _check_keys(config.get("http_options", {}), HTTPOptionsSchema, "http_options")
    for application in config["applications"]:
        _check_keys(application, ServeApplicationSchema, "an application")
        for entry in application.get("deployments") or ():
            _check_keys(entry, DeploymentSchema, "a deployment")
            _check_keys(
                entry.get("ray_actor_options") or {}, RayActorOptionsSchema, "ray_actor_options"
            )
            _check_scaling(entry.get("autoscaling_config") or {}, entry["name"])
    return config


def _check_scaling(scaling: dict[str, Any], name: str) -> None:
    _check_keys(scaling, AutoscalingConfig, "autoscaling_config")
    # Without the policy, which only the cluster may be able to import.
    given = {"max_replicas": 100} | {key: scaling[key] for key in scaling.keys() - {"policy"}}
    try:
        AutoscalingConfig.model_validate(given)
    except ValidationError as error:
        raise ConfigError(explain(error, f"{name}.autoscaling_config")) from None


def prepare(config: dict[str, Any], here: bool = True, card: int | None = None) -> None:
    """Check the models. If it will run `here`, also check the hardware and download the weights.

    `card` is the bytes of each GPU. By default it is this machine's, or for a cluster unknown.
    """
    if not config["applications"]:
        raise ConfigError("the config has no applications")
    if here:
        _check_port(config["http_options"]["host"], int(config["http_options"]["port"]))
        KeyRing(keys_from_environment(), keys_file())
        Traces.from_environment().close()
    for application in config["applications"]:
        if application["import_path"] not in IMPORT_PATHS:
            continue
        if here:
            _check_labels(application)
            _check_for_any_gpu(application)
        args, models = open_application(application)
        if here or card:
            _check_fit(application, args, models, here, card)
        if here:
            VoiceStore(args.voice_store)
            if args.turn_detector:
                SmartTurn(args.turn_detector)
            download_weights(models)


def download_weights(models: Sequence[Model]) -> None:
    for model in models:
        for file in model.weight_files():
            model.checkpoint.path(file)
        if model.watermark:
            model.watermark.file("generator")


def open_application(application: dict[str, Any]) -> tuple[Args, list[Model]]:
    """An application's models, provided that they have every deployment that it lists."""
    args = parse(Args, application.get("args") or {}, "args")
    models = open_models(args)
    built = ["gateway", *stages_of(models)]
    for name in entries_of(application):
        if name not in built:
            raise ConfigError(
                f"remove '{name}' from `deployments`: these models need only {', '.join(built)}"
            )
    return args, models


def _check_keys(values: dict[str, Any], schema: type[BaseModel], where: str) -> None:
    """Refuse an unknown key, which Serve would ignore."""
    known = [field.alias or name for name, field in schema.model_fields.items()]
    for key in values:
        if key not in known:
            near = "".join(f"; is it '{name}'?" for name in get_close_matches(str(key), known, 1))
            raise ConfigError(f"'{key}' is not a key of {where}{near}")


def _check_labels(application: dict[str, Any]) -> None:
    for entry in application.get("deployments") or ():
        options = entry.get("ray_actor_options") or {}
        for key, value in (options.get("label_selector") or {}).items():
            is_rays = key.startswith("ray.io/") or options.get("fallback_strategy")
            if not is_rays and not matches({key: value}, {}):
                raise ConfigError(
                    f"the {entry['name']} needs a node labelled {key}={value}, and this machine "
                    "has no labels; give a cluster's --address"
                )


def _check_for_any_gpu(application: dict[str, Any]) -> None:
    entries = entries_of(application)
    stages = [entries[stage] for stage in STAGES if stage in entries]
    wanted = round(sum(gpus_of(entry) * replicas_of(entry) for entry in stages), 4)
    if wanted and not memory.gpu_count():
        raise ConfigError(too_few_gpus(wanted, 0))


def _check_fit(
    application: dict[str, Any], args: Args, models: Sequence[Model], here: bool, card: int | None
) -> None:
    entries, hardware = entries_of(application), Hardware(card)
    # A server on the CPU does not wait for torch's import.
    if here and any(gpus_of(entries.get(s, {}), parallel_gpus(models, s)) for s in STAGES):
        hardware = Hardware(card or memory.gpu_bytes(), memory.gpu_count())
    plan = ApplicationPlan.of(application, models, hardware)
    plan.check()
    for warning in plan.warnings(args.limits):
        logger.warning("Warning: %s", warning)


def _check_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error}") from None
