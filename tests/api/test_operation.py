"""Keys, CORS, overload, failures, names, metrics and logs."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import httpx2
import openai
import pytest

from omni_ray.errors import StageFailed
from omni_ray.runtime import metrics
from tests import scripted
from tests.scripted import Stages
from tests.support import ASR, LLM, TTS, Recorder, error_of, events, inline, serving, until

SPEECH, CHAT = "/v1/audio/speech", "/v1/chat/completions"
ONE = {"input": "1", "response_format": "pcm"}


def test_models_and_their_other_names(api):
    assert [model.id for model in api.openai.models.list()] == [LLM, ASR, TTS]
    for name, served in {ASR: ASR, "whisper-1": ASR, "tts-1-hd": TTS, "gpt-audio": LLM}.items():
        assert api.openai.models.retrieve(name).id == served
    with serving(Stages(spec=replace(scripted.SPEC, aliases=("mine",))).pipeline) as server:
        for name in (
            "",
            None,
            "tts-1",
            "gpt-4o-mini-tts",
            "speaches-ai/Kokoro",
            "scripted",
            "mine",
        ):
            assert server.http.post(SPEECH, json=ONE | {"model": name}).status_code == 200
        assert error_of(server.http.post(SPEECH, json=ONE | {"model": "x"})) == (404, "model")
    assert error_of(api.http.get("/v1/nothing")) == (404, None)
    assert error_of(api.http.get(SPEECH)) == (405, None)


def test_health_names_the_stage_that_is_down():
    stages = Stages()
    with serving(stages.pipeline) as server:
        assert server.http.get("/health").json()["status"] == "ok"
        assert server.http.head("/health").status_code == 200
        stages["talker"].broken = StageFailed("its worker has stopped")
        response = server.http.get("/health")
    assert (response.status_code, response.json()["unavailable"]) == (503, ["talker"])
    assert response.json()["stages"]["vocoder"]["status"] == "ok"


def test_api_keys_and_cors():
    page = {"origin": "https://app.example"}
    with serving(Stages().pipeline, ["one", "two"], cors_origins=[page["origin"]]) as server:
        get = server.http.get
        for offered in (
            b"",
            b"Bearer",
            b"Bearer on",
            b"Bearer one,two",
            b"Basic one",
            b"Bearer \xe9",
        ):
            assert error_of(get("/v1/models", headers={"authorization": offered})) == (401, None)
        assert get("/v1/models", headers={"authorization": "bearer two"}).status_code == 200
        assert get("/health").status_code == 200
        with pytest.raises(openai.AuthenticationError):
            server.say("1")
        asks = {
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        assert server.http.options(SPEECH, headers=page | asks).status_code == 200
        allowed = "access-control-allow-origin"
        assert get("/v1/models", headers=page).headers[allowed] == page["origin"]
        assert allowed not in get("/health", headers={"origin": "https://other.example"}).headers
    with serving(Stages().pipeline) as server:
        assert allowed not in server.http.get("/health", headers=page).headers


def test_overload_is_a_429_and_service_recovers():
    gate = threading.Event()

    async def held(call):
        async for chunk in scripted.vocoder(call):
            yield chunk
            await asyncio.to_thread(gate.wait)

    with serving(Stages(vocoder=held).pipeline, limits={"requests": 2}) as server:
        with ExitStack() as stack:
            stack.callback(gate.set)
            busy = [stack.enter_context(server.http.stream("POST", SPEECH, json=ONE)) for _ in "ab"]
            refused = server.http.post(SPEECH, json=ONE | {"stream": True})
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
            assert server.http.get("/health").status_code == 200
            gate.set()
            assert [len(response.read()) for response in busy] == [4800, 4800]
        until(lambda: server.http.post(SPEECH, json=ONE).status_code == 200)


def test_a_failure_is_never_a_clean_short_body():
    async def failing(call):
        async for chunk in scripted.vocoder(call):
            if scripted.spoken([chunk]) == [2]:
                raise RuntimeError("out of memory")
            yield chunk

    with serving(Stages(vocoder=failing).pipeline) as server:
        early = server.http.post(SPEECH, json={"input": "2", "stream": True})
        assert (early.status_code, early.json()["error"]["code"]) == (500, "stage_failed")
        with pytest.raises(httpx2.RemoteProtocolError):
            server.http.post(SPEECH, json=ONE | {"input": "1 2"})
        stream = events(server.http.post(SPEECH, json=ONE | {"input": "1 2", "stream": True}))
        assert [event["type"] for event in stream] == ["speech.audio.delta", "speech.audio.error"]
        with pytest.raises(openai.APIError, match="the vocoder failed"):
            list(server.ask("Hi", stream=True, modalities=["audio"]))
        with pytest.raises(openai.InternalServerError):
            server.ask("Hi", modalities=["audio"])


def test_a_stage_that_never_answers_is_a_503():
    async def hung(call):
        await asyncio.Event().wait()
        yield

    with serving(Stages(timeout=0.3, talker=hung).pipeline) as server:
        response = server.http.post(SPEECH, json=ONE)
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")


def test_decoding_does_not_hold_up_other_requests(monkeypatch):
    entered, gate = threading.Event(), threading.Event()

    def stuck(*_):
        entered.set()
        gate.wait()
        yield

    monkeypatch.setattr("omni_ray.api.inputs.media.decode_channels", stuck)
    with serving(Stages().pipeline) as server, ThreadPoolExecutor(1) as pool:
        upload = pool.submit(server.hear, b"anything")
        try:
            entered.wait()
            assert server.http.get("/health").status_code == 200
            assert server.say("1", "mp3")
        finally:
            gate.set()
        assert upload.result().text == ""


def test_request_metrics():
    recorder = Recorder()
    with serving(Stages().pipeline, metrics=recorder) as server:
        server.say("1 2")
        server.http.post(SPEECH, json={})
        until(lambda: len(recorder.values(metrics.ACTIVE_STREAMS)) == 5)
    assert recorder.values(metrics.ACTIVE_STREAMS)[:2] == [0, 1]
    assert recorder.values(metrics.ACTIVE_STREAMS)[-1] == 0
    assert len(recorder.values(metrics.FIRST_AUDIO, endpoint="speech")) == 1
    assert len(recorder.values(metrics.REAL_TIME_FACTOR, endpoint="speech")) == 1
    assert recorder.values(metrics.ERRORS, code="invalid_request") == [1]


def test_logs_have_the_request_id_and_nothing_of_the_user(api, caplog):
    parts = [inline(api.say("Pineapples are yellow.")), {"type": "text", "text": "Zanzibar"}]
    body = {
        "messages": [{"role": "user", "content": parts}],
        "modalities": ["audio"],
        "max_tokens": 5,
    }
    caplog.set_level(logging.DEBUG, "omni_ray")
    request_id = api.http.post(CHAT, json=body).headers["x-request-id"]
    api.http.post(CHAT, json=body | {"temperature": "Zanzibar"}, headers={"x-request-id": "a b"})
    for stage in ("gateway", "encoder", "thinker", "talker", "vocoder"):
        until(lambda stage=stage: f"request={request_id} stage={stage} ok" in caplog.text)
    until(lambda: "request=a%20b stage=gateway invalid_request" in caplog.text)
    assert "Zanzibar" not in caplog.text
    assert "apple" not in caplog.text
