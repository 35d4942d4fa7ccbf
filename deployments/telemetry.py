"""Our logs and metrics, through Ray's."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import httpx2
import ray
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled
from ray.serve import metrics
from starlette.responses import Response

from omni_ray.runtime.metrics import Metric

PREFIX = "ray_omni_"  # Ray puts its own name before ours


def forward_logs() -> None:
    ours = logging.getLogger("omni_ray")
    ours.parent = logging.getLogger("ray.serve")


class RayMetrics:
    def __init__(self) -> None:
        self._recorders: dict[Metric, Callable[[float, dict[str, str]], Any]] = {}

    def record(self, metric: Metric, value: float, **labels: str) -> None:
        if metric not in self._recorders:
            self._recorders[metric] = _recorder(metric)
        self._recorders[metric](value, labels)


async def cluster_metrics() -> Response:
    """Our metrics from every node's agent, so that one address is enough to scrape."""
    nodes = [node for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
    token = get_auth_headers_if_auth_enabled({})  # Ray has no public way to its token
    async with httpx2.AsyncClient(headers=token, trust_env=False, timeout=5) as client:
        pages = await asyncio.gather(*(_page(client, node) for node in nodes))
    # Prometheus wants each family once, with its samples together.
    families: dict[str, dict[str, None]] = defaultdict(dict)
    for page in pages:
        family = ""
        for line in page.splitlines():
            if line.startswith("# HELP"):
                family = line.split()[2]
            if family.startswith(PREFIX):
                families[family][line] = None
    text = "".join(f"{line}\n" for lines in families.values() for line in lines)
    return Response(text, media_type="text/plain; version=0.0.4")


async def _page(client: httpx2.AsyncClient, node: dict[str, Any]) -> str:
    url = httpx2.URL(scheme="http", host=node["NodeManagerAddress"], port=node["MetricsExportPort"])
    try:
        return (await client.get(url.join("/metrics"))).raise_for_status().text
    except httpx2.HTTPError:  # a node that is going down must not hide the others
        logging.getLogger("ray.serve").warning("no metrics from the node %s", node["NodeID"])
        return ""


def _recorder(metric: Metric) -> Callable[[float, dict[str, str]], Any]:
    name, description = metric.name, metric.description
    labels: Any = metric.labels  # Ray's annotation allows only one
    if metric.kind == "histogram":
        return metrics.Histogram(name, description, list(metric.buckets), labels).observe
    if metric.kind == "counter":
        return metrics.Counter(name, description, labels).inc
    return metrics.Gauge(name, description, labels).set
