"""tests/cluster checks that the dashboard's metrics exist."""

import json
import subprocess
from contextlib import suppress

import httpx2
import pytest

from tests.e2e.servers import ROOT, free_port
from tests.support import until


@pytest.mark.slow
def test_prometheus_accepts_its_queries(tmp_path):
    def ask(query):
        with suppress(httpx2.TransportError):
            return httpx2.post(
                f"http://{address}/api/v1/query", data={"query": query}, trust_env=False
            ).status_code

    panels = json.loads((ROOT / "k8s/base/dashboard.json").read_text())["panels"]
    address = f"127.0.0.1:{free_port()}"
    (tmp_path / "prometheus.yml").write_text("{}")
    command = [ROOT / ".tools/bin/prometheus", f"--web.listen-address={address}"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        try:
            until(lambda: ask("1") == 200)
            assert ask("sum(") == 400
            queries = (target["expr"] for panel in panels for target in panel["targets"])
            assert {ask(query.replace("$__rate_interval", "1m")) for query in queries} == {200}
        finally:
            process.kill()
