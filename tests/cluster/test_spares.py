"""Every outage of every stage, with a spare node for each. It prints the stalls."""

from functools import partial

import pytest

from omni_ray.stages import STAGES
from tests.cluster.nodes import cluster
from tests.cluster.outages import QUESTION, assert_survives, over_http, over_socket

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def spared(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("spares"), *STAGES * 2) as made:
        made.deploy(every_stage={"autoscaling_config": {"min_replicas": 2, "max_replicas": 2}})
        question = made.say(QUESTION, "pcm")
        made.requests = [partial(way, made, question) for way in (over_http, over_socket)]
        yield made


@pytest.mark.parametrize("how", ["replica", "node", "freeze"])
@pytest.mark.parametrize("stage", STAGES)
def test_a_turn_is_the_same_after_an_outage(spared, stage, how):
    way = (STAGES.index(stage) + (how == "node")) % 2  # so that each stage has both
    spared.has(**dict.fromkeys(STAGES, 2))
    node = assert_survives(spared, stage, how, spared.requests[way])
    if how != "replica":
        spared.start(**node.labels)
