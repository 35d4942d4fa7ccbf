from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from deployments.telemetry import MergedPages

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
