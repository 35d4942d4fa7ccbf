"""`omni-ray serve`: `serve run` on a private Ray or a cluster, which says when it is ready."""

import json
import logging
import sys
import traceback
from typing import Any, NoReturn

from deployments.launch.supervisor import Supervisor
from omni_ray.errors import ConfigError


def main(
    name: str,
    http: dict[str, Any],
    layout: str | None,
    address: str | None,
    restart: bool,
    card: int | None = None,
) -> NoReturn:
    supervisor = Supervisor()
    logger = logging.getLogger("omni_ray")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logging.getLogger("uvicorn").setLevel(logging.CRITICAL)  # as in Serve's proxy
    try:
        # Only now: importing Ray takes seconds and starts threads, and a signal may come meanwhile.
        from deployments.launch import lean_serve, start, stop  # noqa: F401

        if address:
            config = start.on_cluster(name, http, layout, card, address, restart)
            print(_ready(config), flush=True)  # a cluster goes on without us
        else:
            config = start.here(name, http, layout, card, supervisor)
            supervisor.wait_for_sigterm(_ready(config))
            stop.drain(config)
    except ConfigError as error:
        supervisor.exit(f"omni-ray: {error.message}")
    except Exception:
        supervisor.exit(traceback.format_exc())
    supervisor.exit()


def _ready(config: dict[str, Any]) -> str:
    options = config["http_options"]
    return f"Ready at http://{options['host']}:{options['port']}/v1"


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
