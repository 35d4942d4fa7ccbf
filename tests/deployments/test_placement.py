import pytest

from deployments.placement import find_shortages, matches
from deployments.ray_compat import IMPLICIT_RESOURCE

GPU_NODE = {"NodeID": "a", "Alive": True, "Labels": {"gpu": "rocm"}, "Resources": {"GPU": 1}}


def deployment(needs, *states, status="UPDATING", **options):
    replicas = [{"state": s} if s == "STARTING" else {"state": s, "node_id": "a"} for s in states]
    config = {"ray_actor_options": options}
    return {
        "status": status,
        "replicas": replicas,
        "required_resources": needs,
        "deployment_config": config,
    }


def reason(thinker, other=None, node=GPU_NODE):
    deployments = {"thinker": thinker} | ({"talker": other} if other else {})
    found = find_shortages({"omni": {"deployments": deployments}}, [node]).get(("omni", "thinker"))
    return found and found.reason.removeprefix("the thinker needs ")


def test_what_the_cluster_lacks_is_named():
    waiting = deployment({"GPU": 1, "CPU": 0}, "STARTING")
    assert reason(waiting) is None
    assert (
        reason(waiting, node=GPU_NODE | {"Alive": False})
        == "a node with 1 GPU, and the cluster has none"
    )
    elsewhere = deployment({}, "STARTING", label_selector={"gpu": "nvidia"})
    assert reason(elsewhere) == "a node labelled gpu=nvidia, and the cluster has none"
    assert "accelerator_type:H100" in reason(deployment({}, "STARTING", accelerator_type="H100"))
    fallback = {"label_selector": {"gpu": "nvidia"}, "fallback_strategy": [{"label_selector": {}}]}
    assert reason(deployment({}, "STARTING", **fallback)) is None


def test_a_gpu_is_taken_unless_its_holder_is_leaving():
    waiting = deployment({"GPU": 0.5}, "STARTING")
    assert reason(waiting, deployment({"GPU": 0.5}, "RUNNING")) is None
    assert reason(waiting, deployment({"GPU": 0.6}, "RUNNING")).endswith("every such node is full")
    assert reason(waiting, deployment({"GPU": 0.6}, "STOPPING")) is None
    one_a_node = deployment({f"{IMPLICIT_RESOURCE}thinker": 1}, "RUNNING", "STARTING")
    assert reason(one_a_node) == "a node, and every such node is full"


@pytest.mark.parametrize(
    ("condition", "matching"),
    [("a", "a"), ("!a", "bc-"), ("in(a, b)", "ab"), ("!in(a,b)", "c-")],
)
def test_selectors(condition, matching):
    labels = {"a": {"k": "a"}, "b": {"k": "b"}, "c": {"k": "c"}, "-": {}}
    assert "".join(name for name in labels if matches({"k": condition}, labels[name])) == matching
