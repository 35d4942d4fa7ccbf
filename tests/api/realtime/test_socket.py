"""Keys, origins, limits and hang-ups, with scripted stages."""

import asyncio
import json
import time
from itertools import count
from unittest.mock import patch

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from omni_ray.runtime.metrics import FIRST_AUDIO, SESSIONS
from tests.api.realtime.caller import calling
from tests.api.realtime.ledger import audio_input, b64
from tests.scripted import Stages
from tests.support import Recorder, error_of, serving, tone, until


def opened(server, query="", key=None, **options):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    url = f"{server.url.replace('http', 'ws')}/v1/realtime{query}"
    return connect(url, additional_headers=headers, proxy=None, **options)


def status(server, query="", **options):
    try:
        with opened(server, query, **options) as socket:
            assert json.loads(socket.recv())["type"] == "session.created"
            return 101
    except InvalidStatus as refusal:
        assert json.loads(refusal.response.body)["error"]["message"]
        return refusal.response.status_code


def closing_error(socket):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            event = json.loads(socket.recv())
    return event["error"]["code"], closed.value.rcvd.code


async def endless(call):
    for number in count():
        yield {"offset": number, "text": "1 "}
        await asyncio.sleep(0.001)


def test_a_socket_needs_a_key_and_a_known_model():
    with serving(Stages().pipeline, keys=["good"]) as server:
        assert [status(server, key=key) for key in (None, "bad", "ek_1.a.b")] == [401] * 3
        assert status(server, key="good") == 101
        assert status(server, subprotocols=["realtime", "openai-insecure-api-key.good"]) == 101
        assert status(server, "?model=nonsense", key="good") == 404
        assert server.http.post("/v1/realtime/client_secrets").status_code == 401


def test_a_client_secret_opens_its_session_on_any_replica_until_it_expires():
    pipeline = Stages().pipeline
    with (
        serving(pipeline, ["good"]) as first,
        serving(pipeline, ["good"]) as second,
        serving(pipeline, ["good"], secret="another deployment") as stranger,
    ):
        secrets = first.openai.with_options(api_key="good").realtime.client_secrets
        session = {
            "type": "realtime",
            "instructions": "Be brief.",
            **audio_input(turn_detection=None),
        }
        secret = secrets.create(
            session=session, expires_after={"anchor": "created_at", "seconds": 60}
        )
        type(secret).model_validate(secret.to_dict())
        assert secret.value.startswith("ek_") and 0 < secret.expires_at - time.time() <= 60
        with opened(
            second, subprotocols=["realtime", f"openai-insecure-api-key.{secret.value}"]
        ) as socket:
            session = json.loads(socket.recv())["session"]
            assert socket.subprotocol == "realtime"
            assert session["instructions"] == "Be brief."
            assert session["audio"]["input"]["turn_detection"] is None
        assert status(second, key=secrets.create().value) == 101
        assert status(stranger, key=secret.value) == 401
        headers = {"authorization": f"Bearer {secret.value}"}
        assert first.http.post("/v1/realtime/client_secrets", headers=headers).status_code == 401
        with patch("time.time", return_value=secret.expires_at + 1):
            assert status(second, key=secret.value) == 401


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ({"expires_after": {"seconds": 9}}, (400, "expires_after.seconds")),
        ({"session": {"audio": {"output": {"voice": "x"}}}}, (400, "session.audio.output.voice")),
        ({"session": {"instructions": str([n**5 for n in range(3000)])}}, (413, "session")),
    ],
)
def test_a_secret_is_refused_for_a_session_that_would_not_open(body, error):
    with serving(Stages().pipeline) as server:
        assert error_of(server.http.post("/v1/realtime/client_secrets", json=body)) == error


def test_a_page_from_elsewhere_needs_cors():
    with serving(Stages().pipeline, cors_origins=["https://app.example"]) as server:
        allowed = (server.url, "https://app.example")
        others = ("https://app.example.org", "http://127.0.0.1:1", "null", "http://[", "")
        assert [status(server, origin=origin) for origin in allowed] == [101] * 2
        assert [status(server, origin=origin) for origin in others] == [403] * 5
    with serving(Stages().pipeline, cors_origins=["*"]) as server:
        assert status(server, origin="https://any.example") == 101


def test_sessions_are_limited_and_a_closed_one_frees_its_place():
    metrics = Recorder()
    with serving(Stages().pipeline, metrics=metrics, limits={"sessions": 1}) as server:
        with calling(server) as call:
            assert status(server) == 429
            call.ask("Hi")
            assert call.reply().text == "0 1 2 "
        until(lambda: metrics.values(SESSIONS) == [0, 1, 0])
        assert status(server) == 101
        assert len(metrics.values(FIRST_AUDIO, endpoint="realtime")) == 1


def test_an_idle_session_is_closed():
    with (
        serving(Stages().pipeline, limits={"idle_seconds": 0.1}) as server,
        opened(server) as socket,
    ):
        assert closing_error(socket) == ("session_expired", 1000)


def test_a_dropped_socket_and_a_cancel_stop_every_stage_and_no_other_session():
    stages = Stages(thinker=endless)
    with serving(stages.pipeline) as server, calling(server) as other:
        with calling(server) as call:
            for end in (call.sdk.response.cancel, call.sdk.close):
                call.ask("Hi")
                call.until("output_audio.delta")
                assert stages.running == 3
                end()
                until(lambda: stages.running == 0)
                if end == call.sdk.response.cancel:
                    assert call.reply().ending == ("cancelled", "client_cancelled")
        other.read("4 5")
        assert len(other.reply().audio) == 2 * 4800


def test_a_failed_stage_fails_only_its_response():
    async def broken(call):
        yield {"offset": 0, "text": "1 "}
        raise RuntimeError

    with serving(Stages(thinker=broken).pipeline) as server, calling(server) as call:
        call.ask("Hi")
        assert call.reply().done["status_details"]["error"]["code"] == "stage_failed"
        call.read("4")
        assert call.reply().ending == ("completed", None)


def test_a_client_that_does_not_read_holds_up_the_stages_and_is_dropped():
    stages = Stages()
    with (
        serving(stages.pipeline, limits={"client_seconds": 1}) as server,
        opened(server, "?model=tts-1", compression=None, max_queue=1, close_timeout=0) as socket,
    ):
        text = {"type": "input_text", "text": "1 " * 40_000}
        response = {"input": [{"role": "user", "content": [text]}]}
        socket.send(json.dumps({"type": "response.create", "response": response}))
        until(lambda: stages["vocoder"].made and not stages.running)
        assert stages["vocoder"].made < 10_000


def test_a_client_that_floods_is_dropped():
    stages = Stages()
    with (
        serving(stages.pipeline) as server,
        opened(server) as socket,
        patch("omni_ray.api.realtime.session.Session.ready", False),
    ):
        event = {"type": "input_audio_buffer.append", "audio": b64(tone(100).tobytes())}
        for _ in range(4):
            socket.send(json.dumps(event))
        assert closing_error(socket) == ("too_large", 1008)
