"""The shipped configs and layouts on nodes with pretend GPUs."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from omni_ray.stages import STAGES
from tests.cluster.nodes import cluster
from tests.cluster.pretend import GATED
from tests.support import until

pytestmark = pytest.mark.slow
PRETEND = {"import_path": "tests.cluster.pretend:build"}
# As some ROCm images have it. Ray then shows a replica every GPU.
NOT_SET = {f"RAY_EXPERIMENTAL_NOSET_{vendor}_VISIBLE_DEVICES": "1" for vendor in ("CUDA", "HIP")}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("gpus")) as made:
        for stage in STAGES:
            made.start(gpus=1, stage=stage, gpu="nvidia")
            made.start(gpus=1, stage=stage, gpu="rocm", env=NOT_SET | {"CUDA_VISIBLE_DEVICES": "3"})
        made.joined()
        yield made


def places(made, config, layout, **changes):
    (log := made.folder / "places.log").write_text("")
    if made.health():
        made.ask_ray("serve.delete('omni')")
    made.deploy(config, layout, application=PRETEND, **changes)
    assert made.say("1 2", "pcm")
    return {place["stage"]: place for place in map(json.loads, log.read_text().splitlines())}


@pytest.mark.parametrize(
    ("config", "layout", "vendors"),
    [
        ("qwen3-omni", "nvidia", ["nvidia"] * 4),
        ("qwen3-omni", "rocm", ["rocm"] * 4),
        ("qwen3-omni", "mixed", ["nvidia", "rocm", "nvidia", "nvidia"]),
        ("gpu-cascade", "rocm", ["rocm", "rocm", None, None]),
    ],
)
def test_each_stage_has_its_own_node_and_sees_only_its_gpu(made, config, layout, vendors):
    found = places(made, config, layout)
    assert len({place["node"] for place in found.values()}) == 4
    for stage, vendor in zip(STAGES, vendors, strict=True):
        place = found[stage]
        assert (place["labels"]["stage"], place["gpus"]) == (stage, bool(vendor))
        assert not vendor or place["labels"]["gpu"] == vendor
        assert place["visible"] == [{"nvidia": "0", "rocm": "3", None: ""}[vendor]] * 2


def test_a_gpu_that_is_taken_is_named(made):
    greedy = {"thinker": {"autoscaling_config": {"min_replicas": 2}}}
    log = made.deploy("qwen3-omni", "nvidia", wait=False, application=PRETEND, stages=greedy)
    reason = (
        "needs a node with 1 GPU labelled stage=thinker, gpu=nvidia, and every such node is full"
    )
    until(lambda: reason in log.read_text())


def test_one_gpu_holds_every_stage(tmp_path):
    with cluster(tmp_path, head={"gpus": 1}) as made:
        found = places(made, "qwen3-omni", "one-gpu")
    assert [place["visible"] for place in found.values()] == [["0", "0"]] * 4
    assert sum(place["memory"] for place in found.values()) == pytest.approx(1)


def test_a_gateway_admits_the_streams_that_the_replicas_have_room_for(tmp_path):
    vocoder = {"num_replicas": 2, "ray_actor_options": {"num_cpus": 0, "num_gpus": 0.5}}
    application = {"import_path": "tests.cluster.pretend:build_sized"}
    with cluster(tmp_path, head={"gpus": 1}) as made, ThreadPoolExecutor(4) as pool:
        made.deploy(layout=None, application=application, stages={"vocoder": vocoder})
        made.has(vocoder=2)
        assert made.health()["vocoder"]["capacity"]["streams"] == 2
        (gate := made.folder / "gate").touch()
        (gated := made.folder / "gated.log").touch()
        try:
            streams = [pool.submit(made.say, str(GATED), "pcm") for _ in range(4)]
            until(lambda: len(gated.read_text().split()) == 4)
            refused = made.http.post("/v1/audio/speech", json={})
        finally:
            gate.unlink()
        assert refused.status_code == 429 and "busy with 4 streams" in refused.text
        assert all(stream.result() for stream in streams)
