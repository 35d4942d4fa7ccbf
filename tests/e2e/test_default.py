"""configs/omni.yaml under a real `serve run`, with the openai SDK."""

import base64
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import soundfile
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus

from omni_ray.media.raw import unpack
from tests.api.realtime.caller import calling
from tests.browser import microphone_file, photograph, playground
from tests.e2e.servers import BIN, serve_run
from tests.support import (
    SENTENCES,
    error_of,
    inline,
    metric_samples,
    samples,
    sound_file,
    until,
    wer,
)

STAGES = {"encoder", "thinker", "talker", "vocoder"}
QUESTION = "Please tell me the capital of France."


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_run(tmp_path_factory.mktemp("default")) as server:
        yield server


def test_every_stage_is_healthy(server):
    health = server.http.get("/health").json()
    assert (health["status"], health["stages"].keys()) == ("ok", STAGES)


@pytest.mark.parametrize("format", ["mp3", "wav", "pcm"])
def test_its_speech_is_transcribed_back(server, format):
    audio = server.say(SENTENCES[2], format)
    if format == "pcm":
        audio = sound_file(memoryview(audio).cast("h"), 24_000)
    assert wer(SENTENCES[2], server.hear(audio).text) == 0


def test_the_sdk_holds_a_spoken_turn_with_an_interruption(server):
    with calling(server) as call:
        call.say(QUESTION)
        assert wer(QUESTION, call.until("transcription.completed")["transcript"]) == 0
        call.until("output_audio.delta")
        call.say(SENTENCES[2])
        call.until("speech_started")
        first, interrupted_at = call.last, len(call.events)
        call.until("transcription.completed")
        call.sdk.conversation.item.truncate(item_id=first.item_id, content_index=0, audio_end_ms=0)
        assert call.remembered(first.item_id) == ""
        while call.last is first or not call.last.audio:
            call.until("")
        later = [e for e in call.events[interrupted_at:] if e["type"].endswith("audio.delta")]
        assert {event["response_id"] for event in later} == {call.last.id} != {first.id}
    until(lambda: server.calls() == 0)


def test_speech_and_a_dropped_socket_each_stop_the_stages(server):
    question = unpack(server.say(QUESTION, "pcm"))  # first, or it would give way to the call
    with calling(server) as call:
        call.read(" ".join(SENTENCES * 200))
        call.until("output_audio.delta")
        call.append(question[:12_000])
        assert call.reply().ending == ("cancelled", "turn_detected")
        until(lambda: server.calls() == 0)
        call.read(" ".join(SENTENCES * 200))
        call.until("output_audio.delta")
        call.sdk._connection.socket.shutdown(socket.SHUT_RDWR)
    until(lambda: server.calls() == 0, 60)


def test_a_refused_socket_is_told_why(server):
    with pytest.raises(InvalidStatus) as refused, calling(server, model="nonsense"):
        pass
    assert refused.value.response.status_code == 404
    assert b"model_not_found" in refused.value.response.body


def test_a_browser_holds_a_spoken_turn(server, tmp_path):
    with playground(server, microphone_file(server, tmp_path, 1, QUESTION, 2)) as page:
        page.get_by_role("button", name="Talk").click()
        expect(page.locator(".user .words")).to_contain_text("capital of France")
        expect(page.locator(".assistant figcaption")).to_contain_text("First audio")
        expect(page.locator(".row")).to_have_text([re.compile(r"\d ms")] * 5)
        expect(page.get_by_role("alert")).to_be_empty()
        photograph(page, "turn")


def test_a_spoken_question_gets_a_spoken_answer(server):
    options = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
    audio = server.ask([inline(server.say(QUESTION))], seed=1, **options).choices[0].message.audio
    assert "Paris" in audio.transcript
    assert "Paris" in server.hear(base64.b64decode(audio.data)).text


def test_eight_callers_each_get_their_own_audio(server):
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(server.say, SENTENCES))
        heard = [result.text for result in pool.map(server.hear, together)]
    assert together == [server.say(sentence) for sentence in SENTENCES]
    assert [min(SENTENCES, key=lambda said: wer(said, text)) for text in heard] == SENTENCES
    assert wer(" ".join(SENTENCES), " ".join(heard)) < 0.15


def test_errors_keep_their_shape_across_stages(server):
    body = {"messages": [{"role": "user", "content": "word " * 9000}], "stream": True}
    assert error_of(server.http.post("/v1/chat/completions", json=body)) == (400, "messages")


def test_one_request_id_is_in_every_stages_log_and_no_user_text(server):
    parts = [inline(server.say("Pineapples are yellow.")), {"type": "text", "text": "Zanzibar"}]
    body = {
        "messages": [{"role": "user", "content": parts}],
        "modalities": ["audio"],
        "max_tokens": 9,
    }
    (request_id,) = server.http.post("/v1/chat/completions", json=body).headers.get_list(
        "x-request-id"
    )
    for stage in ("gateway", *STAGES):
        until(lambda stage=stage: f"request={request_id} stage={stage} ok" in server.log)
    assert "Zanzibar" not in server.log
    assert "ineapple" not in server.log


def test_prometheus_metrics(server):
    server.hear(server.say(SENTENCES[0]))
    server.http.post("/v1/audio/speech", json={})
    by_stage = ("queue_seconds", "compute_seconds", "batch_size")
    wanted = {(f"ray_omni_stage_{name}_count", stage) for name in by_stage for stage in STAGES}
    by_request = (
        "first_audio_seconds_count",
        "real_time_factor_count",
        "errors_total",
        "active_streams",
    )
    wanted |= {(f"ray_omni_{name}", None) for name in by_request}

    def scraped():
        return {(sample.name, sample.labels.get("stage")) for sample in metric_samples(server)}

    assert until(lambda: wanted <= scraped())


def test_the_small_clients(server, tmp_path):
    def run(*arguments):
        command = [BIN / "omni-ray", *arguments, "--url", server.url]
        return subprocess.run(command, cwd=tmp_path, text=True, capture_output=True)

    assert run("speak", QUESTION, "--seed", "1").returncode == 0
    speech = tmp_path / "speech.wav"
    assert soundfile.read(speech)[0].tolist() == samples(server.say(QUESTION))[0].tolist()
    info = soundfile.info(speech)
    assert info.frames * 2 + 44 == speech.stat().st_size
    # libsndfile corrects a wrong length in the header. Its log has what the header says.
    assert f"data : {info.frames * 2}" in info.extra_info.splitlines()
    assert "France" in run("transcribe", "speech.wav").stdout
    assert run("chat", "--audio", "speech.wav", "-o", "answer.mp3").stdout.strip()
    answer = (tmp_path / "answer.mp3").read_bytes()
    assert server.hear(answer).text
    verified = run("verify")
    assert verified.returncode == 0, verified.stdout
    assert re.search(r"Word error rate: [\d.]+%\nFirst audio: \d+ ms", verified.stdout)
    refused = run("speak", "Hi", "--voice", "nobody", "-o", "answer.mp3")
    assert refused.returncode == 1
    assert refused.stderr.startswith("omni-ray: there is no voice 'nobody'")
    assert (tmp_path / "answer.mp3").read_bytes() == answer
