"""The `nodes` layout, with shorter delays, and room for a second thinker and vocoder."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from omni_ray.stages import STAGES
from tests.cluster.nodes import cluster
from tests.support import SENTENCES, until

pytestmark = pytest.mark.slow
QUICK = {"upscale_delay_s": 2, "downscale_delay_s": 10, "max_replicas": 2}


def test_speech_adds_a_vocoder_and_no_thinker_and_it_goes_again(tmp_path):
    text, enough, thinkers = " ".join(SENTENCES), threading.Event(), set()

    def keep_speaking(_):
        while not enough.is_set():
            assert made.say(text, "pcm") == expected
            thinkers.update(made.pids("thinker"))

    with cluster(tmp_path, *STAGES, "thinker", "vocoder") as made, ThreadPoolExecutor(8) as pool:
        made.deploy(every_stage={"autoscaling_config": QUICK})
        expected = made.say(text, "pcm")
        assert len(made.pids("vocoder")) == 1
        load = pool.map(keep_speaking, range(8))
        try:
            made.has(vocoder=2)
        finally:
            enough.set()
        list(load)
        until(lambda: len(made.pids("vocoder")) == 1)
        assert len(thinkers) == 1
