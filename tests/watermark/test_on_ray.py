"""Perth's watermark under a real `serve run`, with the vocoder killed."""

import numpy as np
import pytest

from omni_ray.media.raw import unpack
from tests.e2e.servers import serve_run
from tests.support import SENTENCES, THREADS, TTS, VOICES, serving, until
from tests.tiny.speech import ANNA, cloning
from tests.watermark.support import perth_marked, score

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    return tmp_path_factory.mktemp("switches")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_cosy, switches):
    models = [{"model": str(model), "threads": THREADS} for model in (tiny_cosy, TTS)]
    with serve_run(
        tmp_path_factory.mktemp("e2e"),
        {"PROBE_FOLDER": str(switches)},
        import_path="tests.e2e.probe:build",
        args={"tts": models, "watermark": "perth"},
        deployments=[],
    ) as server:
        yield server


def the_same_after_a_kill(server, switches, text, **fields):
    until(server.healthy)
    expected, losses = server.say(text, "pcm", **fields), server.log.count("vocoder stage_lost")
    (switch := switches / "kill-vocoder").touch()
    assert server.say(text, "pcm", **fields) == expected
    assert not switch.exists() and server.log.count("vocoder stage_lost") > losses
    until(lambda: server.calls() == 0)
    return unpack(expected)


def test_pipers_speech_is_marked_and_resumes(server, switches, detector):
    audio = the_same_after_a_kill(server, switches, " ".join(SENTENCES[:3]), voice=VOICES[0])
    assert score(detector, audio) > 0.95


def test_stretched_audio_is_marked_last_and_resumes(server, switches, cosy):
    text, fields = " ".join(SENTENCES[:2]), {"speed": 1.5, **cloning(ANNA)}
    audio = the_same_after_a_kill(server, switches, text, **fields)
    with serving(cosy) as unmarked:
        plain = unpack(unmarked.say(text, "pcm", **fields))
    np.testing.assert_allclose(audio, perth_marked(plain).clip(-1, 1), atol=1e-3)
    assert np.abs(audio - plain).max() > 0.01
