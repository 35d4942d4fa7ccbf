"""Starts a worker node as `ray.cluster_utils` does. Kept to loopback, `ray start` will not."""

import json
import signal
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

if __name__ == "__main__":
    ports = dict.fromkeys(["min_worker_port", "max_worker_port", "node_manager_port"], 0)
    given = json.loads(sys.argv[1])
    options = RayParams(
        **given, **ports, dashboard_agent_listen_port=None, include_log_monitor=False
    )
    node = Node(options, head=False)
    print("This command will now block", flush=True)
    signal.pause()
