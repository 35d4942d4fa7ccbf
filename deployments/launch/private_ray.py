"""Makes the Ray of `omni-ray serve` light. It has one node, no dashboard and no autoscaler."""

import os

ENVIRONMENT = {
    "SERVE_SOCKET_REUSE_PORT_ENABLED": "1",  # the proxy binds beside the launcher's early listener
}
# The user's own values come first.
DEFAULTS = {
    # Serve warns of a replica that takes 0.1 s over its first answer. Here no node can go silent.
    "RAY_SERVE_QUEUE_LENGTH_RESPONSE_DEADLINE_S": "1",
    "RAY_preload_python_modules": "deployments.launch.lean_serve",
    # Records for the dashboard and the state API, which cost something for each message.
    "RAY_task_events_report_interval_ms": "0",
    "RAY_event_stats": "0",
    "RAY_enable_timeline": "0",
    # Reports for other nodes, which by default go out ten times a second.
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "10000",
    "RAY_raylet_check_gc_period_milliseconds": "1000",
}


def set_environment() -> None:
    """Call this before Ray starts, as its processes inherit the variables."""
    os.environ.update(DEFAULTS | dict(os.environ) | ENVIRONMENT)
