"""What Kubernetes and Prometheus ask of a real Ray cluster: the readiness probe, and metrics."""

import subprocess
import time

import pytest

from tests.cluster.nodes import cluster
from tests.k8s.manifests import PROBE
from tests.support import metric_samples, until

pytestmark = pytest.mark.slow
EXPORT_SECONDS = 1  # Ray's least. It drops a gauge after two of them.


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """The head has the proxy and the stages, and the gateway has a node of its own."""
    env = {"RAY_metrics_report_interval_ms": str(1000 * EXPORT_SECONDS)}
    with cluster(tmp_path_factory.mktemp("live"), "gateway", head={"stage": "all"}, **env) as made:
        made.deploy(
            layout=None,
            application={"import_path": "tests.cluster.pretend:build"},
            gateway={"ray_actor_options": {"label_selector": {"stage": "gateway"}}},
            every_stage={"ray_actor_options": {"label_selector": {"stage": "all"}}},
        )
        yield made


def test_every_series_stays_while_nothing_happens(running):
    def values():
        return {(it.name, *it.labels.items()): it.value for it in metric_samples(running)}

    assert running.http.post("/v1/audio/speech", json={}).status_code == 400
    wanted = {"ray_omni_active_streams", "ray_omni_stage_backlog", "ray_omni_errors_total"}
    until(lambda: wanted <= {name for name, *_ in values()})
    before = values()
    for _ in range(3):
        time.sleep(3 * EXPORT_SECONDS)
        until(lambda: values().keys() >= before.keys(), 10)  # a busy machine can miss an export


def test_a_pod_is_unready_while_no_gateway_answers(running):
    def ready():
        command = [it.replace(":8000", f":{running.port}") for it in PROBE["exec"]["command"]]
        return subprocess.run(command, timeout=60).returncode == 0

    assert until(ready)
    running.remove(running.nodes[-1])
    assert not ready()
    assert running.http.get("/-/healthz").text == "success"  # all that KubeRay's own probe asks
    running.start(stage="gateway")
    assert until(ready, 300)
