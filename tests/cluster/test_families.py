"""The Qwen families, with tiny checkpoints, lose a replica of each stage."""

from functools import partial

import pytest

from omni_ray.cli import reference_models
from omni_ray.media.raw import pack, unpack
from omni_ray.stages import STAGES
from tests.api.realtime.caller import calling
from tests.cluster.nodes import cluster
from tests.cluster.outages import assert_survives, over_http, over_socket
from tests.e2e.servers import write_config
from tests.support import SENTENCES, sound_file
from tests.tiny.requests import OPTIONS

pytestmark = pytest.mark.slow
POINTS = {"encoder": "chat 0", "thinker": "chat 1", "talker": "chat 2", "vocoder": "chat 2"}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("families")) as made:
        made.question = pack(reference_models.speak(SENTENCES[0], 24_000))
        yield made


def deploy(made, config, **args):
    made.deploy(write_config(made.folder, config, args=args)[0], layout=None)


def assert_close(result, expected):
    assert result[0] == expected[0] and all(expected)
    assert unpack(result[1]) == pytest.approx(unpack(expected[1]), abs=1e-3)


def test_qwen3_omni_is_the_same_after_an_outage(made, tiny_omni):
    deploy(made, "qwen3-omni", omni={"model": str(tiny_omni.folder), **OPTIONS})
    for stage in STAGES:
        for way in (over_http, over_socket):
            request = partial(way, made, made.question, tokens=8)
            assert_survives(made, stage, "replica", request, POINTS[stage], assert_close)


def test_qwen3_asr_is_the_same_after_an_outage(made, tiny_asr):
    def upload():
        return made.hear(sound_file(unpack((made.question + bytes(200_000)) * 3), 24_000)).text

    def dictate():
        with calling(made) as call:
            call.append(unpack(made.question + bytes(48_000)))
            return call.until("transcription.completed")["transcript"]

    deploy(made, "qwen3-asr", asr=str(tiny_asr.folders["makers"]))
    for stage in STAGES[:2]:
        for request, point in ((upload, "transcribe 1"), (dictate, "transcribe 0")):
            assert_survives(made, stage, "replica", request, point)
