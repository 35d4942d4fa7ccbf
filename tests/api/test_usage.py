"""Usage, as metrics and as a log line, on each route and however a request ends."""

import asyncio
import json
import logging
import socket
from contextlib import aclosing

import numpy as np
import pytest

from omni_ray.api import reporting
from omni_ray.messages import DuplexText
from omni_ray.pipeline import Job, Voice
from omni_ray.pipeline.usage import CallMeter, Quantity, UsageMeter
from omni_ray.runtime import metrics
from tests import scripted
from tests.api.realtime.caller import calling
from tests.api.realtime.ledger import audio_input, b64
from tests.api.realtime.machine import Machine
from tests.scripted import Mortal, Stages, collect
from tests.support import ASR, LLM, TTS, Recorder, inline, samples, serving, until


@pytest.fixture
def lines(caplog):
    """Waits for so many usage lines, and gives them."""
    caplog.set_level(logging.INFO, "omni_ray")

    def read():
        return [json.loads(r.getMessage()) for r in caplog.records if r.name == "omni_ray.usage"]

    return lambda count: until(lambda: len(read()) >= count and read())


async def thinker(call):
    """Has a prompt of 7 tokens, and writes one token in each chunk."""
    if call.task == "chat":
        call.report_prompt(7)
    async for chunk in scripted.thinker(call):
        yield chunk | ({"prompt_tokens": 7} if "finish_reason" in chunk else {"tokens": [1]})


def test_real_models_count_what_their_responses_say(api, lines):
    text = "Please close the window."
    clip = api.say(text)
    audio, rate = samples(clip)
    seconds = pytest.approx(len(audio) / rate, abs=0.01)
    lines(1)
    api.hear(clip)
    lines(2)
    usage = api.ask([inline(clip)], n=2, max_tokens=3).usage
    tokens = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    assert [line["models"] for line in lines(3)] == [
        {TTS: {"characters": len(text), "output_audio_seconds": seconds}},
        {ASR: {"input_audio_seconds": seconds}},
        {ASR: {"input_audio_seconds": seconds}, LLM: tokens},
    ]


def test_a_line_and_the_metrics_have_the_keys_name_and_never_its_value(tmp_path, lines, caplog):
    (file := tmp_path / "keys.yaml").write_text("alice: sk-Zebra")
    recorder = Recorder()
    with serving(Stages(thinker=thinker).pipeline, metrics=recorder, keys_file=file) as server:
        server.http.get("/health")
        server.http.post("/v1/audio/speech", headers={"authorization": "Bearer sk-Zebra2"})
        lines(1)
        server.openai.api_key = "sk-Zebra"
        server.ask("Hi", max_tokens=3, modalities=["audio"], extra_headers={"x-request-id": "r1"})
        refused, line = lines(2)
    assert (refused["key"], refused["status"], refused["outcome"]) == (None, 401, "invalid_api_key")
    assert refused["route"] == "/v1/audio/speech"
    used = {
        "output_audio_seconds": 0.3,
        "characters": 6,
        "prompt_tokens": 7,
        "completion_tokens": 3,
    }
    assert line.pop("time") and line.pop("seconds") > 0
    assert line == {
        "event": "usage",
        "request_id": "r1",
        "trace_id": None,
        "key": "alice",
        "method": "POST",
        "route": "/v1/chat/completions",
        "priority": "interactive",
        "status": 200,
        "outcome": "ok",
        "input_audio_seconds": 0,
        **used,
        "models": {"scripted": used},
    }
    for quantity, counter in reporting.COUNTERS.items():
        counted = sum(recorder.values(counter, key="alice", model="scripted"))
        assert counted == pytest.approx(line[quantity])
    assert recorder.values(metrics.USAGE_REQUESTS, key="alice", outcome="ok") == [1]
    assert "Zebra" not in caplog.text + repr(recorder.records)


def test_a_session_has_one_line_with_its_audio_counted_once(lines):
    with serving(Stages(thinker=thinker).pipeline) as server, calling(server) as call:
        call.update(**audio_input(turn_detection=None))
        call.append(np.zeros(48_000))
        call.sdk.input_audio_buffer.commit()
        part = {"type": "input_audio", "audio": b64(bytes(24_000)), "transcript": "Hi"}
        call.sdk.conversation.item.create(
            item={"type": "message", "role": "user", "content": [part]}
        )
        for _ in range(2):
            call.ask("Hi", max_output_tokens=3)
            call.reply()
    (line,) = lines(1)
    assert (line["route"], line["status"], line["priority"]) == ("/v1/realtime", 101, "live")
    assert [line[quantity] for quantity in reporting.COUNTERS] == [2.5, 0.6, 12, 14, 6]


def test_a_speculative_reply_counts_only_once_it_becomes_a_response():
    machine = Machine()
    for tokens in (100, 7):  # the first pause does not end the turn
        machine.talk()
        machine.silence(0.2)
        machine.transcribe(f"Count to {tokens}.")
        (usage := machine.reply_job.own_usage).add("llm", Quantity.PROMPT_TOKENS, tokens)
    assert "llm" not in machine.usage.by_model
    machine.silence()
    usage.add("llm", Quantity.COMPLETION_TOKENS, 3)
    assert machine.usage.by_model["llm"] == {"prompt_tokens": 7, "completion_tokens": 3}


def test_a_duplex_call_counts_each_units_tokens():
    meter = CallMeter(usage := UsageMeter(), "omni")
    for unit, tokens in enumerate([[1], [1, 2, 3]]):
        meter.count(DuplexText(offset=unit, unit=unit, text="", tokens=tokens, prompt_tokens=11))
    meter.close()
    assert usage.by_model == {"omni": {"prompt_tokens": 22, "completion_tokens": 4}}


@pytest.mark.parametrize("deaths", [[], [0], [2, 1]])
async def test_calls_that_other_replicas_take_over_are_counted_once(deaths):
    stages, job = Stages(thinker=thinker), Job()
    for name in ("thinker", "talker", "vocoder"):
        stages.clients[name] = Mortal(stages.clients[name], deaths)
    await collect(stages.pipeline.chat(job, {"max_tokens": 5}, Voice("plain")))
    assert len(stages["thinker"].calls) == len(deaths) + 1
    used = {"prompt_tokens": 7, "completion_tokens": 5, "characters": 10}
    assert job.usage.by_model == {"scripted": used | {"output_audio_seconds": pytest.approx(0.5)}}


async def test_a_reply_that_is_dropped_counts_as_far_as_it_came():
    job = Job()
    async with aclosing(Stages(thinker=thinker).pipeline.chat(job, {"max_tokens": 500})) as reply:
        for _ in range(4):
            await anext(reply)
    assert job.usage.by_model == {"scripted": {"prompt_tokens": 7, "completion_tokens": 4}}


async def test_a_chat_cancelled_in_its_prefill_counts_its_prompt(pipeline):
    options = {"conversation": json.dumps({"messages": [{"role": "user", "content": "Hi. " * 40}]})}
    job = Job(usage=UsageMeter(lambda *_: reply.cancel()))
    reply = asyncio.create_task(collect(pipeline.chat(job, options)))
    await asyncio.wait([reply])
    last = (await collect(pipeline.chat(Job(), options | {"max_tokens": 1})))[-1]
    assert reply.cancelled()
    assert job.usage.by_model == {LLM: {"prompt_tokens": last.prompt_tokens}}


def test_labels_are_bounded_and_hold_nothing_that_a_client_wrote(monkeypatch, lines):
    monkeypatch.setattr(reporting, "MOST_KEY_LABELS", 2)
    recorder = Recorder()
    with serving(Stages().pipeline, list("abcd"), metrics=recorder) as server:
        for number, key in enumerate("abcda"):
            headers = {"authorization": f"Bearer {key}"}
            server.http.post(
                "/v1/audio/speech", json={"input": "1", "model": "gpt-Zebra"}, headers=headers
            )
            lines(number + 1)
        server.http.request("MKCOL", "/v1/Zebra", headers=headers)
        assert "Zebra" not in repr([lines(6), recorder.records])
    assert (lines(6)[-1]["method"], lines(6)[-1]["outcome"]) == ("_OTHER", "invalid_request")
    assert len({labels["key"] for *_, labels in recorder.records if "key" in labels}) == 3
    assert len(recorder.values(metrics.USAGE_REQUESTS, key="(other)")) == 2


def test_a_client_that_stops_reading_is_counted_and_is_no_error_of_ours(lines, caplog):
    body = json.dumps({"input": "1 " * 40_000, "response_format": "pcm", "sample_rate": 96_000})
    head = "POST /v1/audio/speech HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n"
    stages = Stages()
    with (
        serving(stages.pipeline, limits={"client_seconds": 0.2}) as server,
        socket.create_connection(("127.0.0.1", server.http.base_url.port)) as client,
    ):
        client.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        (line,) = lines(1)
    assert (line["outcome"], line["characters"], stages.running) == ("client_stalled", 80_000, 0)
    assert 0 < line["output_audio_seconds"] < 4000
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize(
    ("sent", "expected"),
    [(b"caf\xe9", "caf%E9"), ("你".encode(), "%E4%BD%A0"), (b'a"\t{}%E9', "a%22%09%7B%7D%E9")],
)
def test_any_request_id_gets_a_normal_answer(sent, expected, lines):
    with serving(Stages().pipeline, ["key"]) as server:
        response = server.http.get("/v1/models", headers={"x-request-id": sent})
    assert (response.status_code, response.headers["x-request-id"]) == (401, expected)
    assert lines(1)[0]["request_id"] == expected
