import threading

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from ray.serve import metrics

from deployments.telemetry import MergedPages, RayMetrics
from omni_ray.runtime.metrics import BACKLOG, RESUMES
from tests.support import until

PAGE = """\
# HELP ray_tasks Ray's own.
# TYPE ray_tasks gauge
ray_tasks{{Name="ray_omni_lookalike"}} 1.0
# HELP ray_omni_errors_total Requests that failed.
# TYPE ray_omni_errors_total counter
ray_omni_errors_total{{code="a\\"b",node="{node}"}} 2.0
# HELP ray_omni_wait_seconds Waits.
# TYPE ray_omni_wait_seconds histogram
ray_omni_wait_seconds_bucket{{le="+Inf",node="{node}"}} 3.0
ray_omni_wait_seconds_count{{node="{node}"}} 3.0
ray_omni_wait_seconds_sum{{node="{node}"}} 0.5
"""


def test_the_nodes_pages_merge_into_one_family_each():
    text = generate_latest(MergedPages([PAGE.format(node=node) for node in "ab"] + [""])).decode()
    errors, waits = text_string_to_metric_families(text)
    assert (errors.type, waits.type, len(waits.samples)) == ("counter", "histogram", 6)
    assert [(it.name, it.labels, it.value) for it in errors.samples] == [
        ("ray_omni_errors_total", {"code": 'a"b', "node": node}, 2) for node in "ab"
    ]


def test_each_series_of_a_gauge_is_set_again_to_its_last_value(monkeypatch):
    """tests/k8s/test_live.py shows that a real Ray then keeps it."""
    ours, again = threading.current_thread(), set()

    class Gauge(metrics.Gauge):
        def set(self, value, tags):
            if threading.current_thread() is not ours:
                again.add((tags["stage"], value))

    monkeypatch.setattr(metrics, "Gauge", Gauge)
    recorded = RayMetrics()
    for stage, value in [("talker", 3), ("vocoder", 2), ("talker", 0)]:
        recorded.record(BACKLOG, value, stage=stage)
    until(lambda: ("talker", 0) in again)
    again.clear()
    assert until(lambda: again == {("talker", 0), ("vocoder", 2)})


def test_a_counter_takes_zero_which_rays_refuses(monkeypatch):
    added = []
    monkeypatch.setattr(metrics.Counter, "_record", lambda _, value, tags: added.append(value))
    for value in (0, 0.0, 1.5):
        RayMetrics().record(RESUMES, value, stage="talker")
    assert added == [1.5]
