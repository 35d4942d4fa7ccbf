"""`omni-ray serve`: `serve run` on a private Ray or a cluster, which says when it is ready."""

import io
import json
import logging
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO

import psutil
import ray
import yaml
from ray import serve
from ray.exceptions import AuthenticationError

from deployments.launch.layouts import find_config
from deployments.launch.preflight import prepare, read_config
from deployments.placement import shortages
from deployments.ray_compat import serve_details, serve_run
from omni_ray.config import merge_patch
from omni_ray.errors import ConfigError
from omni_ray.local_only import REAL_FOLDER
from omni_ray.runtime.memory import gpu_bytes


def main(
    name: str,
    http: dict[str, Any],
    layout: str | None,
    address: str | None,
    restart: bool,
    card: int | None = None,
) -> None:
    logger = logging.getLogger("omni_ray")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    try:
        if layout and not address:
            card = card or gpu_bytes()
        config = read_config(find_config(name), http, layout, card)
        prepare(config, not address, card)
        logger.info("Loading the models")
        _avoid_shadowing()
        _start(config, address, restart, sys.stderr)
        options = config["http_options"]
        print(f"Ready at http://{options['host']}:{options['port']}/v1", flush=True)
        while not address:  # a cluster goes on without us
            time.sleep(3600)
    except ConfigError as error:
        sys.exit(f"omni-ray: {error.message}")
    except KeyboardInterrupt:
        pass
    finally:
        _stop()


def _avoid_shadowing() -> None:
    """Leave a folder with its own `deployments`, which Ray's workers would import first."""
    ours = Path(__file__).resolve().parents[2]
    if Path.cwd() != ours and any(Path().glob("deployments*")):
        os.environ[REAL_FOLDER] = str(Path.cwd())
        os.chdir(ours)


@contextmanager
def _starting_quietly() -> Iterator[None]:
    """Keep Ray's start-up chatter, and its tracebacks around our own message, in its log files."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            yield
        except BaseException:
            _stop()  # while still quiet: Ray forwards a failed replica's traceback a little later
            raise


def _start(config: dict[str, Any], address: str | None, restart: bool, terminal: TextIO) -> None:
    with _starting_quietly():
        try:
            ray.init(
                address or "local",
                namespace="serve",
                include_dashboard=False,
                logging_level=logging.ERROR,
            )
        except (ConnectionError, ValueError, AuthenticationError) as error:
            raise ConfigError(f"cannot reach Ray at '{address}': {error}") from None
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        logging.getLogger("ray.serve").setLevel(logging.ERROR)
        if address:
            config = _as_redeployment(config, restart)
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            yaml.safe_dump(config, file, sort_keys=False)
            serve_run(file.name)
        printed = {""}
        notes: list[str] = []
        while not _running(notes):
            if reasons := [shortage.reason for shortage in shortages().values()]:
                if not address:
                    raise ConfigError("; ".join(reasons))
                notes = [f"Waiting: {reason}" for reason in reasons]  # a node may yet join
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


def _running(notes: list[str]) -> bool:
    """Whether every application runs. What a slow one waits for is added to `notes`."""
    applications = serve.status().applications.values()
    for application in applications:
        messages = [deployment.message for deployment in application.deployments.values()]
        if application.status == "DEPLOY_FAILED":
            report = "\n".join([application.message, *messages]).strip()
            ours = re.findall(r"omni_ray\.errors\.ConfigError: (.+)", report)
            raise ConfigError(ours[-1] if ours else report)
        notes += [message for message in messages if "Traceback" not in message]
    return bool(applications) and all(app.status == "RUNNING" for app in applications)


def _stop() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    logging.disable()  # or Ray's reports of the actors that we end could follow our own message
    started = psutil.Process().children(recursive=True)
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        ray.shutdown()
    for process in started:  # a replica that is busy loading does not notice that Ray has gone
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(started, timeout=2)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
