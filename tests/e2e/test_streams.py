"""What must hold between real replicas, shown with the probes of probe.py."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from omni_ray.media.raw import unpack
from tests.api.live.caller import calling as live_calling
from tests.api.realtime.caller import calling, refusal
from tests.api.webrtc.phone import phone
from tests.e2e.servers import BIN, started, write_config
from tests.support import DEFAULT_MODELS, SENTENCES, error_of, events, inline, until, wer

SPEECH = "/v1/audio/speech"
TEXT = " ".join(SENTENCES)
LIMITS = {"requests": 4, "sessions": 2, "audio_bytes": 2**22}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("probe")


@pytest.fixture(scope="module")
def running(folder):
    path, port = write_config(
        folder,
        import_path="tests.e2e.probe:build",
        args={**DEFAULT_MODELS, "limits": LIMITS},
        deployments=[{"name": "gateway", "num_replicas": 2}],
    )
    command = [BIN / "omni-ray", "serve", path]
    with started(command, port, folder, PROBE_FOLDER=str(folder)) as server:
        until(lambda: "Ready at" in server.log)
        yield server


@pytest.fixture
def server(running, folder):
    until(running.healthy)
    for name in ("gateway", "encoder", "thinker", "talker", "vocoder"):
        (folder / f"{name}.log").write_text("")
    yield running
    (folder / "hold-thinker").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def whole(running):
    until(running.healthy)
    return running.say(TEXT)


def noted(folder, name):
    return (folder / f"{name}.log").read_text().split()


def story(server, **options):
    return server.ask("Tell me a long story.", modalities=["audio"], stream=True, **options)


def audio_of(chunk):
    return chunk.choices[0].delta.to_dict().get("audio", {})


def test_audio_arrives_while_the_thinker_is_held_after_a_clause(server, folder):
    (hold := folder / "hold-thinker").touch()
    chunks = story(server, max_tokens=120, timeout=120)
    before = ""
    while not (audio := audio_of(next(chunks))).get("data"):
        before += audio.get("transcript", "")
    assert server.http.get("/health").json()["stages"]["thinker"]["calls"] == 1
    hold.unlink()
    after = "".join(audio_of(chunk).get("transcript", "") for chunk in chunks)
    assert before
    assert after


def test_the_gateway_passes_latents_on_unopened(server, folder):
    assert server.say(SENTENCES[0])
    assert set(noted(folder, "gateway")) == {"reference", "audio"}


def test_the_gateway_passes_the_encoders_states_on_unopened(server, folder):
    clip = server.say(SENTENCES[2])
    (folder / "gateway.log").write_text("")
    assert wer(SENTENCES[2], server.hear(clip).text) == 0
    checked_by = {"speech", "heard_at"}  # the gateway's own VAD, and the times it compares with it
    assert set(noted(folder, "gateway")) == {"reference", "audio", *checked_by}


def test_a_lost_reference_is_made_again(server, folder, whole):
    (folder / "lose-talker").touch()
    assert server.say(TEXT) == whole
    until(lambda: "stage=vocoder reference_lost" in server.log)


def test_a_client_that_stops_reading_stops_the_stages(server, folder):
    body = {"input": f"{TEXT} " * 200, "response_format": "pcm", "sample_rate": 96_000}
    with server.http.stream("POST", SPEECH, json=body) as response:
        made = None
        while made != (made := noted(folder, "vocoder")):
            time.sleep(3)
        # Over an hour was asked for. Most of what was made is in the kernel's buffers.
        assert sum(map(int, made)) / 22_050 < 120
        pieces = response.iter_bytes()
        while len(noted(folder, "vocoder")) < len(made) + 10:
            next(pieces)
    until(lambda: server.calls() == 0)


@pytest.mark.extended
def test_a_socket_that_stops_reading_stops_the_stages(server, folder):
    options = {"max_queue": 1, "compression": None, "close_timeout": 0, "ping_interval": None}
    with calling(server, websocket_connection_options=options) as call:
        call.read(f"{TEXT} " * 200)
        call.until("output_audio.delta")
        made = None
        while made != (made := noted(folder, "vocoder")):
            time.sleep(3)
        assert sum(map(int, made)) / 22_050 < 300
        while len(noted(folder, "vocoder")) < len(made) + 10:
            call.until("output_audio.delta")
    until(lambda: server.calls() == 0)


@pytest.mark.extended
def test_a_speech_socket_that_stops_reading_stops_the_stages(server, folder):
    options = {"max_queue": 1, "compression": None, "close_timeout": 0, "ping_interval": None}
    with connect(f"ws{server.url[4:]}{SPEECH}/stream", **options) as socket:
        config = {"type": "session.config", "response_format": "pcm", "stream_audio": True}
        for event in (config, {"type": "input.text", "text": f"{TEXT} " * 200}):
            socket.send(json.dumps(event))
        socket.recv()
        made = None
        while made != (made := noted(folder, "vocoder")):
            time.sleep(3)
        assert sum(map(int, made)) / 22_050 < 400  # binary frames hold a third more than base64
        while len(noted(folder, "vocoder")) < len(made) + 10:
            socket.recv()
    until(lambda: server.calls() == 0)


def test_speech_stops_the_thinker_talker_and_vocoder_at_once(server, folder):
    (folder / "hold-thinker").touch()
    with calling(server) as call:
        call.ask("Tell me a long story.", instructions="Write five sentences.")
        until(lambda: server.calls() == 3)
        call.append(unpack(server.say(SENTENCES[2], "pcm"))[:12_000])
        assert call.reply().ending == ("cancelled", "turn_detected")
        until(lambda: server.calls() == 0)


def test_it_listens_only_on_loopback(server):
    assert server.open_addresses() == {"127.0.0.1"}


def test_both_gateways_print_every_usage_line(server):
    ids = [server.http.get("/v1/models").headers["x-request-id"] for _ in range(30)]
    until(lambda: all(f'"request_id": "{it}"' in server.log for it in ids))


def test_a_client_secret_works_on_both_gateways(server):
    session = {"type": "realtime", "instructions": "From the secret."}
    secret = server.openai.realtime.client_secrets.create(session=session).value
    with ExitStack() as open_calls:  # the limit makes each gateway take some
        for _ in range(2 * LIMITS["sessions"]):
            until(lambda: joined(open_calls, server, secret)).update()


def joined(open_calls, server, secret):
    try:
        call = open_calls.enter_context(calling(server, secret))
    except InvalidStatus as refusal:
        assert refusal.response.status_code == 429
        return None
    assert call.session["instructions"] == "From the secret."
    return call


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_stops_every_stage(server, folder, stream):
    (folder / "hold-thinker").touch()
    body = {"messages": [{"role": "user", "content": "Tell me a long story."}], "temperature": 0}
    body |= {"modalities": ["audio"], "stream": stream}
    with server.raw_post("/v1/chat/completions", body):
        until(lambda: server.calls() == 3)
    until(lambda: server.calls() == 0)


def test_a_client_that_leaves_stops_a_transcription(server, folder):
    clip = server.say(f"{TEXT} " * 2, "mp3") * 10
    with server.raw_post("/v1/audio/transcriptions", inline(clip)):
        until(lambda: noted(folder, "encoder"))
    until(lambda: server.calls() == 0)
    assert len(noted(folder, "encoder")) < 10


def test_a_failure_in_mid_stream_is_no_clean_end(server, folder):
    (folder / "fail-vocoder").touch()
    with pytest.raises(httpx2.RemoteProtocolError):
        server.http.post(SPEECH, json={"input": TEXT, "response_format": "pcm"})
    (folder / "fail-vocoder").touch()
    last = events(server.http.post(SPEECH, json={"input": TEXT, "stream": True}))[-1]
    assert (last["type"], last["error"]["code"]) == ("speech.audio.error", "stage_failed")


def test_an_audio_id_works_on_either_gateway(server):
    audio = server.ask("Hi", modalities=["audio"], max_tokens=5).choices[0].message.audio

    def prompt_tokens(message):
        history = [{"role": "assistant", **message}]
        return server.ask("Go on.", history=history, max_tokens=1).usage.prompt_tokens

    counts = {prompt_tokens({"audio": {"id": audio.id}}) for _ in range(16)}
    assert counts == {prompt_tokens({"content": audio.transcript})}


@pytest.mark.extended
def test_overload_is_refused_and_service_recovers(server):
    def speak(_):
        return server.http.post(SPEECH, json={"input": " ".join(SENTENCES[:4]), "seed": 1})

    with ThreadPoolExecutor(24) as pool:
        responses = list(pool.map(speak, range(24)))
    served = {r.content for r in responses if r.status_code == 200}
    refused = {(r.status_code, r.headers["retry-after"]) for r in responses if r.status_code != 200}
    assert refused == {(429, "1")}
    assert served == {speak(0).content}


def test_an_upload_without_a_length_is_still_limited(server):
    pieces = iter([b'{"input_audio": {"data": "', *[b"A" * 2**20] * 30])
    headers = {"content-type": "application/json"}
    response = server.http.post("/v1/audio/transcriptions", content=pieces, headers=headers)
    assert error_of(response) == (413, None)


@pytest.mark.parametrize("stage", [pytest.param("talker", marks=pytest.mark.extended), "vocoder"])
def test_speech_continues_on_a_new_replica(server, folder, whole, stage):
    (folder / f"kill-{stage}").touch()
    assert server.say(TEXT) == whole
    until(lambda: f"stage={stage} stage_lost" in server.log)


async def test_a_call_outlives_its_request_and_either_gateway_hangs_it_up(server):
    def post(path, content=""):  # on a new connection, which then closes
        return httpx2.post(f"{server.url}{path}", content=content, trust_env=False, timeout=120)

    for number in range(6):  # Serve picks each request's gateway at random
        async with phone() as call:
            answer = await asyncio.to_thread(post, "/v1/realtime/calls", await call.offer())
            await call.accept(answer.text)
            await call.until("session.created")
            if not number:
                call.send("response.create", response={"instructions": "Say exactly: Hello."})
                await call.until("output_audio_buffer.stopped")
                await call.until(lambda call=call: abs(call.audio).max(initial=0) > 0.05)
            hung_up = await asyncio.to_thread(post, f"{answer.headers['location']}/hangup")
            assert hung_up.status_code == 200
            await call.until(lambda call=call: call.peer.connectionState == "closed")
    assert error_of(post(f"{answer.headers['location']}/hangup")) == (404, "call_id")
    assert refusal(server, "/v1/missing") == (404, "invalid_request")


def test_a_live_client_that_leaves_in_mid_stream_is_no_error(server):
    logged = len(server.log)
    for _ in range(4):
        with live_calling(server) as call:
            call.until(lambda call=call: call.audio)
    until(lambda: server.log[logged:].count('"route": "/v1/live/sessions"') == 4)
    assert "unexpected error" not in server.log[logged:]
