"""Starts a config, on a private Ray or on a cluster, and waits until it runs."""

import io
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import ray
import yaml
from ray import serve
from ray.exceptions import AuthenticationError

from deployments.launch import private_ray
from deployments.launch.controller import with_controller_environment
from deployments.launch.early_listener import EarlyListener
from deployments.launch.layouts import find_config
from deployments.launch.preflight import prepare, read_config
from deployments.launch.supervisor import Supervisor
from deployments.placement import shortages
from deployments.ray_compat import serve_details, serve_run, stop_dashboard_and_autoscaler
from omni_ray.config import merge_patch
from omni_ray.errors import ConfigError
from omni_ray.local_only import REAL_FOLDER
from omni_ray.media.recording import scratch_space_problem
from omni_ray.runtime.heap import trim_heap
from omni_ray.runtime.memory import gpu_bytes

logger = logging.getLogger("omni_ray.launch")
# Serve says this of any replica that takes 30 s: a large model, or any on a busy machine.
SLOW_START = re.compile(r"taken more than \d+s to (initialize|be scheduled\..* replica: \{\})")


def here(
    name: str, http: dict[str, Any], layout: str | None, card: int | None, supervisor: Supervisor
) -> dict[str, Any]:
    """Serve a config on a Ray of this process's own, and return it."""
    if layout:
        card = card or gpu_bytes()
    config = read_config(find_config(name), http, layout, card)
    _check_temporary_folder()
    listener = EarlyListener(config["http_options"], "downloading and checking its models")
    # The port is ours already.
    prepare(merge_patch(config, {"http_options": {"port": 0}}), True, card)
    listener.activity = "starting Ray"
    private_ray.set_environment()
    with _loading_quietly() as terminal:
        _connect("local")
        stop_dashboard_and_autoscaler()
        supervisor.watch_ray()
        _deploy(config)
        listener.close()
        _wait_until_running(terminal, nodes_may_join=False)
    trim_heap()
    return config


def on_cluster(
    name: str,
    http: dict[str, Any],
    layout: str | None,
    card: int | None,
    address: str,
    restart: bool,
) -> dict[str, Any]:
    """Serve a config on a running cluster, and return it."""
    config = read_config(find_config(name), http, layout, card)
    prepare(config, False, card)
    with _loading_quietly() as terminal:
        _connect(address)
        _deploy(_as_redeployment(config, restart))
        _wait_until_running(terminal, nodes_may_join=True)
        ray.shutdown()
    return config


def for_batch(address: str | None) -> None:
    """Start a Ray of this process's own, or join a cluster. Workers' output stays in its logs."""
    if not address:
        _check_temporary_folder()
    _avoid_shadowing()
    _connect(address or "local", namespace=None, log_to_driver=False)


def _check_temporary_folder() -> None:
    """Ray cannot start in a full one. Python's `gettempdir` would pass over it to the next."""
    folder = os.environ.get("TMPDIR") or "/tmp"
    if Path(folder).exists() and (problem := scratch_space_problem(folder)):
        raise ConfigError(f"{problem}; make room in {folder}, or set TMPDIR to another folder")


@contextmanager
def _loading_quietly() -> Iterator[TextIO]:
    """Keep Ray's start-up chatter in its log files. Yields the real stderr.

    After a failure it stays silent until the exit, since Ray forwards a failed replica's traceback
    a little later, and that would bury our own message.
    """
    logger.info("Loading the models")
    _avoid_shadowing()
    stdout, stderr = sys.stdout, sys.stderr
    sys.stdout = sys.stderr = io.StringIO()
    yield stderr
    sys.stdout, sys.stderr = stdout, stderr


def _avoid_shadowing() -> None:
    """Leave a folder with its own `deployments`, which Ray's workers would import first."""
    ours = Path(__file__).resolve().parents[2]
    if Path.cwd() != ours and any(Path().glob("deployments*")):
        os.environ[REAL_FOLDER] = str(Path.cwd())
        os.chdir(ours)


def _connect(address: str, namespace: str | None = "serve", log_to_driver: bool = True) -> None:
    try:
        ray.init(
            address,
            namespace=namespace,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=log_to_driver,
        )
    except (ConnectionError, ValueError, AuthenticationError) as error:
        raise ConfigError(f"cannot reach Ray at '{address}': {error}") from None
    logging.getLogger("ray.serve").setLevel(logging.ERROR)


def _deploy(config: dict[str, Any]) -> None:
    """Returns once the proxy listens, and long before the models have loaded."""
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        yaml.safe_dump(with_controller_environment(config), file, sort_keys=False)
        serve_run(file.name)


def _wait_until_running(terminal: TextIO, nodes_may_join: bool) -> None:
    printed = {""}
    notes: list[str] = []
    while not _running(notes):
        if reasons := [shortage.reason for shortage in shortages().values()]:
            if not nodes_may_join:
                raise ConfigError("; ".join(reasons))
            notes = [f"Waiting: {reason}" for reason in reasons]
        for note in set(notes) - printed:
            print(note, file=terminal)
        printed.update(notes)
        notes.clear()
        time.sleep(0.25)


def _as_redeployment(config: dict[str, Any], restart: bool) -> dict[str, Any]:
    """The config for a cluster that may already serve one.

    Serve keeps its first address, and does nothing if a config has not changed.
    """
    running, wanted = serve_details(), config["http_options"]
    now = running.get("http_options") or wanted
    if any(now.get(key, wanted[key]) != wanted[key] for key in ("host", "port")):
        raise ConfigError(
            f"Serve already listens on {now.get('host')}:{now.get('port')}; "
            "use that address, or run `serve shutdown` first"
        )
    statuses = {name: app["status"] for name, app in running.get("applications", {}).items()}
    new_version = {"runtime_env": {"env_vars": {"OMNI_RAY_RESTARTED": str(time.time())}}}
    applications = [
        merge_patch(app, new_version)
        if restart or statuses.get(app.get("name", "default")) == "DEPLOY_FAILED"
        else app
        for app in config["applications"]
    ]
    return config | {"applications": applications}


def config_error_in(report: str) -> str | None:
    """The message of the last `ConfigError` in Ray's report of an actor that failed."""
    messages: list[str] = re.findall(r"omni_ray\.errors\.ConfigError: (.+)", report)
    return messages[-1] if messages else None


def _running(notes: list[str]) -> bool:
    """Whether every application runs. What a slow one waits for is added to `notes`."""
    applications = serve.status().applications.values()
    for application in applications:
        messages = [deployment.message for deployment in application.deployments.values()]
        if application.status == "DEPLOY_FAILED":
            report = "\n".join([application.message, *messages]).strip()
            raise ConfigError(config_error_in(report) or report)
        for name, deployment in application.deployments.items():
            if SLOW_START.search(deployment.message):
                notes.append(f"Still loading the {name}")
            elif "Traceback" not in deployment.message:
                notes.append(deployment.message)
    return bool(applications) and all(app.status == "RUNNING" for app in applications)
