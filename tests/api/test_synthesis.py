"""vLLM-Omni's other speech fields: each is honoured, refused, or harmless."""

import pytest

from tests.scripted import Stages
from tests.support import error_of, serving, until

STAGES = Stages()


@pytest.fixture(scope="module")
def speak():
    with serving(STAGES.pipeline) as server:
        yield lambda **fields: server.http.post(
            "/v1/audio/speech", json={"input": "1 2 3", "response_format": "pcm", **fields}
        )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("task_type", "VoiceDesign"),
        ("task_type", "Base"),
        ("ambient_sound", "rain"),
        ("duration_seconds", 2),
        ("extra_params", {"temperature": 0.1}),
        ("max_new_tokens", 0),
    ],
)
def test_what_no_model_does_is_refused(speak, name, value):
    assert error_of(speak(**{name: value})) == (400, name)


def test_the_fields_that_clients_send_by_default_change_nothing(speak):
    usual = {"instructions": "Be calm.", "language": "en", "task_type": "CustomVoice"}
    usual |= {"max_new_tokens": 2048, "extra_params": {}, "x_vector_only_mode": False}
    usual |= {"initial_codec_chunk_frames": 2, "non_streaming_mode": True}
    assert speak(**usual).content == speak().content


def test_max_new_tokens_cuts_the_speech_and_stops_its_work(speak):
    before = STAGES["vocoder"].made
    assert speak(input="1 2 3 " * 100, max_new_tokens=2).content == speak().content[: 2 * 3840]
    until(lambda: not STAGES.running)
    assert STAGES["vocoder"].made - before < 20
