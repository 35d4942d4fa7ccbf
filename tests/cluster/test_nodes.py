"""The default models in the `nodes` layout, with a node for each stage and a spare vocoder."""

import json
import re
from functools import partial

import pytest

from omni_ray.stages import STAGES
from tests.cluster.nodes import cluster
from tests.cluster.outages import QUESTION, assert_survives, over_http, over_socket
from tests.e2e.servers import ROOT
from tests.support import DEFAULT_MODELS, error_of, metric_samples, until

LACK = "the vocoder needs a node labelled stage=vocoder, and the cluster has none"
COUNTS = dict.fromkeys(STAGES, 1) | {"vocoder": 2}


@pytest.fixture(scope="module")
def lacking(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("nodes"), *STAGES[:3]) as made:
        spare = {"vocoder": {"autoscaling_config": {"min_replicas": 2}}}
        made.command_log = made.deploy(
            wait=False, stages=spare, application={"args": DEFAULT_MODELS}
        )
        yield made


@pytest.fixture(scope="module")
def whole(lacking):
    for _ in range(2):
        lacking.start(stage="vocoder")
    lacking.deployed()
    lacking.question = lacking.say(QUESTION, "pcm")
    return lacking


def test_missing_hardware_is_named_and_nothing_hangs(lacking):
    until(lambda: f"Waiting: {LACK}" in lacking.command_log.read_text())
    until(lambda: lacking.replicas().get("thinker") and lacking.replicas()["talker"], 300)
    health = lacking.http.get("/health")
    assert (health.status_code, health.json()["stages"]["vocoder"]["reason"]) == (503, LACK)
    chat = {"messages": [{"role": "user", "content": "Hi"}], "stream": True, "max_tokens": 3}
    for response in (
        lacking.http.post("/v1/audio/speech", json={"input": "Hello."}),
        lacking.http.post("/v1/chat/completions", json=chat | {"modalities": ["audio"]}),
    ):
        assert (error_of(response), response.json()["error"]["message"]) == ((503, None), LACK)
    assert lacking.http.post("/v1/chat/completions", json=chat).status_code == 200


def test_a_spoken_turn_crosses_four_nodes(whole):
    whole.has(**COUNTS)
    for stage in (*STAGES, "gateway"):
        nodes = [whole.node_of(pid) for pid in whole.pids(stage)]
        assert [node.labels for node in nodes] == [{"stage": stage}] * COUNTS.get(stage, 2)
    text, audio = over_http(whole, whole.question)
    assert "sea" in text and len(audio) > 48_000


@pytest.mark.parametrize(
    ("stage", "how", "way"),
    [
        pytest.param("encoder", "replica", over_socket, marks=pytest.mark.extended),
        ("thinker", "replica", over_http),
        ("talker", "node", over_http),
        ("vocoder", "freeze", over_socket),
    ],
)
def test_a_turn_is_the_same_after_an_outage(whole, stage, how, way):
    whole.has(**COUNTS)
    assert_survives(whole, stage, how, partial(way, whole, whole.question))


def test_the_dashboard_uses_real_metrics(whole):
    whole.http.post("/v1/audio/speech", json={})  # an error to count
    panels = json.loads((ROOT / "k8s/base/dashboard.json").read_text())["panels"]
    queries = " ".join(target["expr"] for panel in panels for target in panel["targets"])
    used = set(re.findall(r"ray_\w+", queries))
    assert len(used) > 8
    until(lambda: used <= {sample.name for sample in metric_samples(whole) if sample.labels})
