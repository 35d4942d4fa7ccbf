"""Finds what is wrong with a Serve config before Ray starts, and downloads its models."""

import socket
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from ray.serve.schema import ServeApplicationSchema, ServeDeploySchema

from omni_ray.config import Args, explain, parse
from omni_ray.errors import ConfigError
from omni_ray.models import open_models, stages_of

IMPORT_PATHS = ("deployments.app:build", "deployments.app.build")


def find_config(name: str) -> Path:
    """A file, or the name of a config that ships with the package."""
    here = Path(__file__).parent
    folder = here / "configs" if (here / "configs").is_dir() else here.parent / "configs"
    shipped = {path.stem: path for path in folder.glob("*.yaml")}
    if Path(name).is_file():
        return Path(name)
    if found := shipped.get(name.removeprefix("configs/").removesuffix(".yaml")):
        return found
    raise ConfigError(
        f"there is no file '{name}'; these configs ship: {', '.join(sorted(shipped))}"
    )


def read_config(path: Path, http: dict[str, Any]) -> dict[str, Any]:
    """`http` overrides the config's `http_options`. Unlike Serve's, our default is loopback."""
    try:
        config = yaml.safe_load(path.read_bytes())
        ServeDeploySchema.model_validate(config)
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    except ValidationError as error:
        raise ConfigError(explain(error, path.name)) from None
    options = {"host": "127.0.0.1", "port": 8000, **config.get("http_options", {}), **http}
    return {**config, "http_options": options}


def prepare(config: dict[str, Any]) -> None:
    if not config["applications"]:
        raise ConfigError("the config has no applications")
    _check_port(config["http_options"]["host"], int(config["http_options"]["port"]))
    for application in config["applications"]:
        if application["import_path"] not in IMPORT_PATHS:
            continue
        if unknown := application.keys() - ServeApplicationSchema.model_fields.keys():
            raise ConfigError(f"'{min(map(str, unknown))}' is not a key of an application")
        models = open_models(parse(Args, application.get("args") or {}, "args"))
        built = ["gateway", *stages_of(models)]
        for entry in application.get("deployments") or ():
            if entry["name"] not in built:
                raise ConfigError(
                    f"remove '{entry['name']}' from `deployments`: "
                    f"these models need only {', '.join(built)}"
                )
        for model in models:
            for file in model.weight_files():
                model.checkpoint.path(file)


def _check_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except (OSError, OverflowError) as error:
        raise ConfigError(f"cannot listen on {host}:{port}: {error}") from None
