"""Live through the openai SDK, on a real socket."""

import json
import logging

import numpy as np
import pytest

from omni_ray.media.raw import pack, unpack
from tests.api.live.caller import calling
from tests.api.realtime.caller import refusal
from tests.api.realtime.ledger import b64
from tests.scripted import Mortal, Stages
from tests.support import serving, sound_file, until, wer, words


def test_a_reply_survives_a_lost_replica_and_is_counted_against_its_key(caplog):
    stages = Stages()
    stages.clients["vocoder"] = Mortal(stages.clients["vocoder"], [1])
    caplog.set_level(logging.INFO, "omni_ray.usage")
    with serving(stages.pipeline, ["key"], limits={"sessions": 1}) as server:
        with calling(server, "key", audio={"output": {"voice": "vesper"}}) as call:
            assert refusal(server, "/v1/live/sessions", "key") == (429, "overloaded")
            call.sdk.session.commentary.append(content="Count.", delegation_id=None)
            call.until(lambda: call.of("commentary.appended"))
            closed = call.close()
        secret = server.openai.with_options(api_key="key").realtime.client_secrets.create().value
        for path in ("/v1/live/sessions", "/v1/audio/speech/stream"):
            assert refusal(server, path, secret) == (401, "invalid_api_key")
        assert refusal(server, "/v1/missing", "key") == (404, "invalid_request")
        assert refusal(server, "/v1/realtime?call_id=rtc_1", "key") == (400, "invalid_request")
    assert (closed["reason"], closed["client_event_id"]) == ("close_requested", "bye")
    samples = np.frombuffer(call.audio, "<i2")
    assert list(samples[samples > 0]) == [1] * 2400 + [2] * 2400
    assert call.transcript("output") == "0 1 2 "
    lines = [json.loads(r.message) for r in caplog.records if r.name == "omni_ray.usage"]
    (line,) = [line for line in lines if line["status"] == 101]
    assert (line["route"], line["priority"]) == ("/v1/live/sessions", "live")
    assert line["key"] and (line["completion_tokens"], line["output_audio_seconds"]) == (3, 0.3)


def test_a_session_that_only_receives_silence_expires(monkeypatch):
    monkeypatch.setattr("omni_ray.api.realtime.paced.LONGEST_FILL_SECONDS", 0.1)
    with (
        serving(Stages().pipeline, limits={"idle_seconds": 0.3}) as server,
        calling(server) as call,
    ):
        call.until(lambda: call.of("session.closed"))
    assert call.events[-1]["reason"] == "expired" and call.audio and not any(call.audio)


def test_a_question_with_no_silence_after_it_is_answered_aloud(api):
    question = "What is the capital of France?"
    with calling(api, query={"delegate": "always"}) as call:
        call.sdk.session.input_audio.append(audio=b64(api.say(question, "pcm")))
        call.until(lambda: call.of("delegation.created"))
        assert words(call.transcript("input")) == words(question)
        delegation = call.of("delegation.created")[0]["delegation"]["id"]
        call.sdk.session.commentary.append(content="Close the window.", delegation_id=delegation)
        call.until(lambda: call.of("commentary.appended"))
        call.until(lambda: call.transcript("output") == "Close the window.")
        call.close()
    assert wer("Close the window.", api.hear(sound_file(unpack(call.audio), 24_000)).text) <= 0.34


@pytest.mark.extended
def test_minicpm_o_serves_it_in_full_duplex(mini):
    with serving(mini) as server, calling(server) as call:
        call.sdk.session.thinking.append(content="The user is Ana.", delegation_id=None)
        call.sdk.session.input_audio.append(audio=b64(pack(np.zeros(48_000))))
        call.until(lambda: call.transcript("output") and any(call.audio))
        call.close()
        until(lambda: not mini.waiting)
    assert call.of("info")[0]["code"] == "delegation_unavailable"
