"""Each private Ray API that we rely on. After an upgrade, a failure here names the change."""

import dataclasses
import json
import secrets
import subprocess
import sys

import pytest
import ray
from ray.serve.request_router import PendingRequest

from deployments import ray_compat
from tests.deployments.ray_probe import MESSAGES
from tests.e2e.servers import ROOT, free_port, ray_environment

pytestmark = [pytest.mark.ray, pytest.mark.extended]


@pytest.fixture(scope="module")
def found():
    script = f"from tests.deployments.ray_probe import main; main({free_port()})"
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    env = ray_environment() | token
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, env=env, text=True)
    return next(json.loads(line) for line in output.splitlines() if line.startswith("{"))


def test_a_function_runs_in_a_replicas_own_process(found):
    assert found["state"]["pid"] == found["pid"]


def test_a_router_knows_its_deployments_name(found):
    assert found["state"]["routable"] == [found["inner"]]


def test_the_controllers_records_have_what_placement_reads(found):
    assert found["details before"] == {}
    assert found["details"]["http_options"]["host"] == "127.0.0.1"
    application = found["details"]["applications"]["default"]
    inner = application["deployments"]["Inner"]
    assert (application["status"], inner["status"]) == ("RUNNING", "HEALTHY")
    assert inner["deployment_config"]["ray_actor_options"]["num_cpus"] == 1
    assert [(it["state"], bool(it["node_id"])) for it in inner["replicas"]] == [("RUNNING", True)]
    assert inner["required_resources"] == {"CPU": 1}


def test_a_replica_listens_on_every_interface_unless_it_is_bound(found):
    assert found["hosts"] == {"bound": ["127.0.0.1"], "left alone": ["127.0.0.1", "::"]}


def test_the_session_folder_has_the_logs(found):
    assert "logs" in found["session"]


def test_a_proxys_middleware_can_see_its_routes(found):
    assert found["routes"] == [True, "Ingress", True]


def test_a_proxys_http_server_can_be_closed(found):
    assert found["port is closed"]


def test_the_implicit_resource_has_its_name():
    assert ray_compat.IMPLICIT_RESOURCE == ray._raylet.IMPLICIT_RESOURCE_PREFIX


def test_the_token_opens_a_nodes_metrics(found):
    assert found["metrics"] == [401, 200]


def test_the_proxy_reads_receipts_only_as_fast_as_its_client_reads(found):
    assert 0 < found["receipts unread"] < MESSAGES / 2
    assert found["receipts read"] == MESSAGES


def test_serve_run_takes_our_arguments(monkeypatch):
    given = {}
    monkeypatch.setattr("ray.serve.scripts.run.callback", lambda **options: given.update(options))
    ray_compat.serve_run("config.yaml")
    assert (given["config_or_import_path"], given["blocking"]) == ("config.yaml", False)


async def test_a_request_has_the_switch_for_backing_off():
    request = PendingRequest([], {}, None)
    assert dataclasses.asdict(request.routing_context)["should_backoff"] is False
    ray_compat.back_off_on_retry(request)
    assert request.routing_context.should_backoff
