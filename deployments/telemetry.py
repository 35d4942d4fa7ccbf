"""Exports our logs and metrics through Ray's, and serves `/metrics`."""

import asyncio
import logging
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import httpx2
import ray
from prometheus_client import Metric as MetricFamily
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from ray.serve import metrics
from starlette.responses import Response

from deployments.ray_compat import auth_headers
from omni_ray.runtime.metrics import Metric

PREFIX = "ray_omni_"  # Ray puts its own name before ours
OUR_LINE = re.compile(rf"^(?:# \w+ )?{PREFIX}.*", re.MULTILINE)
# Ray drops a gauge that was not set for two export intervals, and an interval is at least 1 s.
GAUGE_REFRESH_SECONDS = 0.5


def forward_logs() -> None:
    ours = logging.getLogger("omni_ray")
    ours.parent = logging.getLogger("ray.serve")


class RayMetrics:
    """Records `omni_ray` metrics as Serve metrics. A gauge keeps its last value."""

    def __init__(self) -> None:
        self._recorders: dict[Metric, Callable[[float, dict[str, str]], Any]] = {}
        self._gauges: dict[tuple[Metric, frozenset[tuple[str, str]]], float] = {}
        self._gauge_lock = threading.Lock()  # or a refresh could overwrite a newer value

    def record(self, metric: Metric, value: float, **labels: str) -> None:
        if metric not in self._recorders:
            self._recorders[metric] = _recorder(metric)
        if metric.kind == "gauge":
            self._set_gauge(metric, value, labels)
        elif value or metric.kind == "histogram":  # Ray's counters refuse 0
            self._recorders[metric](value, labels)

    def _set_gauge(self, metric: Metric, value: float, labels: dict[str, str]) -> None:
        with self._gauge_lock:
            self._recorders[metric](value, labels)
            if not self._gauges:
                threading.Thread(target=self._refresh_gauges, daemon=True, name="gauges").start()
            self._gauges[metric, frozenset(labels.items())] = value

    def _refresh_gauges(self) -> None:
        while True:
            time.sleep(GAUGE_REFRESH_SECONDS)
            with self._gauge_lock:
                for (metric, labels), value in self._gauges.items():
                    self._recorders[metric](value, dict(labels))


async def cluster_metrics() -> Response:
    """Our metrics from every node's agent, so that one address is enough to scrape."""
    nodes = [node for node in await asyncio.to_thread(ray.nodes) if node["Alive"]]
    async with httpx2.AsyncClient(headers=auth_headers(), trust_env=False, timeout=5) as client:
        pages = await asyncio.gather(*(_page(client, node) for node in nodes))
    return Response(generate_latest(MergedPages(pages)), media_type="text/plain; version=0.0.4")


@dataclass(frozen=True)
class MergedPages:
    """A Prometheus collector of our metrics in several nodes' pages, with each family once."""

    pages: Sequence[str]

    def collect(self) -> Iterable[MetricFamily]:
        families: dict[tuple[str, str], MetricFamily] = {}
        for page in self.pages:
            # Ray's own metrics are most of a page, and parsing them would hold up the gateway.
            ours = "\n".join(OUR_LINE.findall(page))
            for family in text_string_to_metric_families(ours):
                merged = families.setdefault((family.name, family.type), family)
                if merged is not family:
                    merged.samples += family.samples
        return families.values()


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
