"""The stages' autoscaling policy. A config names it as `deployments.scaling:by_backlog`."""

from typing import Any

from ray.serve.config import AutoscalingContext

BACKLOG = "backlog"


def by_backlog(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Enough replicas for each to have `target_ongoing_requests` jobs.

    Serve's own policy counts open calls, and most of a stage's are only waiting.
    """
    backlogs = (context.aggregated_metrics or {}).get(BACKLOG)
    if not backlogs or not context.config:
        return context.target_num_replicas, {}
    return sum(backlogs.values()) / context.config.get_target_ongoing_requests(), {}
