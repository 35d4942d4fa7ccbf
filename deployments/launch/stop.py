"""Drains a private server after SIGTERM: its gateways first, and then its proxy."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from deployments.proxy_middleware import GATEWAY, close_when_idle
from deployments.ray_compat import actor_runner, serve_details
from omni_ray.config import Limits

logger = logging.getLogger("omni_ray.launch")
# After the deadline, for the errors of what was cut to reach their clients.
FLUSH_SECONDS = 3
POLL_SECONDS = 0.05


def drain(config: dict[str, Any]) -> None:
    """Return once every response has been written, or soon after `limits.drain_seconds`."""
    seconds = max(map(_drain_seconds, config["applications"]))
    logger.info("Stopping: running work has %g s to finish. Signal again to stop at once.", seconds)
    # On a thread, as any of its calls could wait for a part of Ray that is stuck.
    draining = threading.Thread(target=_drain, daemon=True)
    draining.start()
    draining.join(seconds + FLUSH_SECONDS)


def _drain_seconds(application: dict[str, Any]) -> float:
    limits = (application.get("args") or {}).get("limits") or {}
    return float(limits.get("drain_seconds", Limits().drain_seconds))


def _drain() -> None:
    details = serve_details()
    ours = [name for name, it in details["applications"].items() if GATEWAY in it["deployments"]]
    with ThreadPoolExecutor() as pool:
        if not all(pool.map(_drain_gateways, ours)):
            logger.warning("Some work had not finished by the deadline, and was cut.")
    for proxy in details["proxies"].values():
        with suppress(RayError, ValueError):  # it has died
            run = actor_runner(ray.get_actor(proxy["actor_name"]))
            while not ray.get(run(close_when_idle)):
                time.sleep(POLL_SECONDS)


def _drain_gateways(application: str) -> bool:
    """False if some of the application's work was cut."""
    with suppress(RayServeException):  # no gateway is running
        draining = serve.get_deployment_handle(GATEWAY, application).broadcast("drain")
        return False not in draining.results(return_exceptions=True)
    return True
