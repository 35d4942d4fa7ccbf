"""A gateway's drain, with scripted stages. `tests/cluster/test_lifecycle.py` has the signals."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest
from websockets.exceptions import ConnectionClosedOK

from omni_ray.api import drain
from omni_ray.api.app import create_app
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.errors import ShuttingDown
from tests import scripted
from tests.api.realtime.caller import calling
from tests.support import ASR, Server, asgi_server, events, until

SPEECH = "/v1/audio/speech"
HELD = {"input": "1 9 2", "response_format": "pcm"}


@contextmanager
def drainable():
    """A server whose vocoder holds the number 9 until `gate` is set."""
    gate, held = threading.Event(), []

    async def vocoder(call):
        async for chunk in scripted.vocoder(call):
            if scripted.spoken([chunk]) == [9]:
                held.append(call)
                while not gate.is_set():  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
            yield chunk

    stages = scripted.Stages(vocoder=vocoder)
    service = Service(stages.pipeline, Args(asr=ASR), Signer("test"))
    app = create_app(service)
    app.get("/drain")(service.drain.run)
    with asgi_server(app) as url, ThreadPoolExecutor(4) as pool:
        server = Server(url)
        server.gate, server.held, server.stages, server.pool = gate, held, stages, pool
        with server.http, server.openai:
            try:
                yield server
            finally:
                gate.set()


def begin(server, seconds):
    draining = server.pool.submit(server.http.get, "/drain", params={"seconds": seconds})
    until(lambda: server.http.get("/health").json()["status"] == "draining")
    return draining


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


def goes_away(caller):
    assert caller.until("error")["error"]["code"] == "shutting_down"
    with pytest.raises(ConnectionClosedOK) as closed:
        caller.sdk.recv_bytes()
    assert closed.value.rcvd.code == 1001


def test_an_idle_gateway_has_drained_at_once():
    with drainable() as server:
        assert begin(server, 3600).result().json() is True
        assert server.http.get("/health").status_code == 503


def test_new_work_is_refused_and_running_work_finishes():
    with drainable() as server, calling(server) as idle, calling(server) as busy:
        speech = server.pool.submit(server.http.post, SPEECH, json=HELD)
        busy.read(HELD["input"])
        until(lambda: len(server.held) == 2)
        draining = begin(server, 3600)
        refusal = server.http.post(SPEECH, json={"input": "1"})
        assert (code_of(refusal), refusal.headers["retry-after"]) == ((503, "shutting_down"), "1")
        with pytest.raises(Exception, match="503"), calling(server):
            pass
        goes_away(idle)
        assert not draining.done()
        server.gate.set()
        assert busy.until("response.done")["response"]["status"] == "completed"
        goes_away(busy)
        assert len(speech.result().content) == 3 * 2400 * 2
        assert draining.result().json() is True


def test_at_the_deadline_each_kind_of_response_gets_its_error(monkeypatch):
    monkeypatch.setattr(drain, "LAST_WORD_SECONDS", 0.5)
    with drainable() as server, calling(server) as caller:
        whole, stream, raw = (
            server.pool.submit(server.http.post, SPEECH, json=HELD | options)
            for options in ({"response_format": "flac"}, {"stream_format": "sse"}, {})
        )
        caller.read(HELD["input"])
        until(lambda: len(server.held) == 4)
        assert begin(server, 0.01).result().json() is False
        goes_away(caller)
        assert code_of(whole.result()) == (503, "shutting_down")
        assert events(stream.result())[-1]["error"]["code"] == "shutting_down"
        assert isinstance(raw.exception(), httpx2.RemoteProtocolError)
        until(lambda: server.stages.running == 0)


async def test_a_timeout_of_the_work_itself_is_not_taken_for_the_deadline():
    gateway = drain.Drain()
    with pytest.raises(TimeoutError):
        async with gateway.work():
            raise TimeoutError
    assert await gateway.run(0)
    with pytest.raises(ShuttingDown):
        async with gateway.deadline():
            await asyncio.Event().wait()
