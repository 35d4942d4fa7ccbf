"""The voice cloning fields, as the talker gets them."""

import base64
from dataclasses import replace

import pytest

from omni_ray.stages import Cloning, Sample
from tests.scripted import Stages
from tests.support import error_of, serving
from tests.voices.support import CLIP, Client, cloner

AUDIO = base64.b64encode(CLIP).decode()
REFERENCE = {"audio_path": f"data:audio/wav;base64,{AUDIO}", "text": "Said."}


@pytest.fixture(scope="module")
def stages():
    return cloner("own")


@pytest.fixture(scope="module")
def client(stages, tmp_path_factory):
    with serving(stages.pipeline, voice_store=str(tmp_path_factory.mktemp("store"))) as server:
        yield Client(server)


@pytest.mark.parametrize(
    ("fields", "name", "text"),
    [
        ({"references": [REFERENCE]}, "", "Said."),
        ({"references": [{"audio_path": AUDIO}], "ref_text": "Beside."}, "", "Beside."),
        ({"references": [REFERENCE], "ref_audio": REFERENCE["audio_path"]}, "", "Said."),
        ({"ref_audio": [AUDIO], "ref_text": "Said."}, "", "Said."),
        ({"references": [REFERENCE], "x_vector_only_mode": True}, "", ""),
        ({"x_vector_only_mode": True}, "own", ""),
        ({"ref_audio": "", "references": [], "speaker_embedding": []}, "own", "own"),
    ],
)
def test_each_spelling_reaches_the_talker(client, stages, fields, name, text):
    assert client.speak("own", **fields).status_code == 200
    request = stages["talker"].calls[-1].request
    assert (request["voice"], request["ref_text"]) == (name, text)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"speaker_embedding": [0.1, 0.2]}, "speaker_embedding"),
        ({"references": [REFERENCE, REFERENCE]}, "references"),
        ({"references": [REFERENCE], "ref_audio": AUDIO}, "references"),
        ({"references": [REFERENCE], "ref_text": "Another."}, "references"),
        ({"references": [{"vq_codes": [[1]]}]}, "references[0].audio_path"),
        ({"references": [{"audio_path": "clips/anna.wav"}]}, "references[0].audio_path"),
        ({"ref_audio": [AUDIO, AUDIO]}, "ref_audio"),
        ({"ref_audio": AUDIO, "ref_audio_2": AUDIO}, "ref_audio_2"),
    ],
)
def test_what_would_give_another_voice_is_refused(client, fields, param):
    assert error_of(client.speak("own", **fields)) == (400, param)


def test_a_model_refuses_a_way_of_cloning_that_it_lacks():
    stages = Stages()
    with serving(stages.pipeline) as server:
        speak = Client(server).speak
        assert error_of(speak("", references=[REFERENCE])) == (400, "references[0].audio_path")
        assert error_of(speak("", x_vector_only_mode=True)) == (400, "x_vector_only_mode")
        whole_clip = Cloning({"plain": Sample(CLIP)}, reads_text=False)
        stages.pipeline.specs = (replace(stages.pipeline.specs[0], cloning=whole_clip),)
        assert error_of(speak("", x_vector_only_mode=True)) == (400, "x_vector_only_mode")
