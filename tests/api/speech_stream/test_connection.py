"""The speech socket on scripted stages, which say each number in the text as 0.1 s of audio."""

import asyncio
import base64
import io
import json
import random
import time
import wave
from contextlib import asynccontextmanager, contextmanager
from itertools import pairwise

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from omni_ray.api import keys, sockets
from omni_ray.api.app import create_app
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.runtime import metrics
from omni_ray.runtime.priority import Priority
from omni_ray.runtime.streams import numbered
from omni_ray.stages import Call
from tests import scripted
from tests.api.test_key_limits import with_keys
from tests.api.test_usage import lines  # noqa: F401
from tests.scripted import Mortal, Stages, settle
from tests.support import ASR, Recorder, serving
from tests.voices.support import Client, cloner

PATH = "/v1/audio/speech/stream"


async def talker(call):
    """Says a number once a space ends it, wherever the text was cut."""

    async def words():
        held = ""
        async for piece in call.inputs:
            whole, _, held = (held + piece["text"].replace(".", "")).rpartition(" ")
            yield {"text": whole}
        yield {"text": held}

    async for chunk in scripted.talker(Call(call.request, words(), call.emitted)):
        yield chunk


async def timing_vocoder(call):
    async for n, chunk in numbered(scripted.vocoder(call), call.consumed):
        word = {"word": str(*scripted.spoken([chunk])), "start": n / 10, "end": (n + 1) / 10}
        yield chunk | {"words": [word]}


class SpeechClient:
    def __init__(self, socket):
        self.socket = socket

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def next(self):
        message = self.socket.recv(timeout=60)
        return message if isinstance(message, bytes) else json.loads(message)

    def finish(self, *pieces):
        """Everything up to `session.done`."""
        for piece in pieces:
            self.send("input.text", text=piece)
        self.send("input.done")
        received = [self.next()]
        while kinds(received[-1:]) != ["session.done"]:
            received.append(self.next())
        return received

    def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            self.next()
        return closed.value.rcvd.code


@contextmanager
def speaking(server, key="a", configure=True, **config):
    headers = {"authorization": f"Bearer {key}"}
    url = server.url.replace("http", "ws") + PATH
    with connect(url, additional_headers=headers, proxy=None) as socket:
        client = SpeechClient(socket)
        if configure:
            client.send("session.config", **{"response_format": "pcm", **config})
        yield client


def kinds(received):
    return ["bytes" if isinstance(each, bytes) else each["type"] for each in received]


def said(received):
    audio = b"".join(each for each in received if isinstance(each, bytes))
    return np.frombuffer(audio, "<i2")[::2400].tolist()


@pytest.fixture(scope="module")
def stages():
    return Stages(talker=talker, vocoder=timing_vocoder)


@pytest.fixture(scope="module")
def server(stages):
    with serving(stages.pipeline, limits={"speech_characters": 100}) as server:
        yield server


def test_audio_comes_before_the_text_ends_and_the_socket_outlasts_a_flush(server, stages):
    place = {"utterance_index": 0, "sentence_index": 0}
    with speaking(server) as client:
        client.send("input.text", text="1 2")
        start = {"sentence_text": "1 2", "format": "pcm", "sample_rate": 24_000}
        assert client.next() == {"type": "audio.start", **place, **start}
        assert said([client.next()]) == [1] and stages["talker"].calls[-1].request["live"]
        *audio, done, flushed = client.finish("3 4")
        assert said(audio) == [23, 4]
        assert done == {"type": "audio.done", **place, "total_bytes": 14_400, "error": False}
        assert flushed == {"type": "session.done", "utterance_index": 0, "total_sentences": 1}
        assert client.finish("", " ") == [flushed | {"utterance_index": 1, "total_sentences": 0}]
        assert said(client.finish("5")) == [5]
        client.send("session.close")
        assert client.close_code() == 1000


@pytest.mark.parametrize("granularity", ["none", "sentence", "clause"])
def test_text_may_be_cut_anywhere(server, granularity):
    rng = random.Random(0)
    with speaking(server, split_granularity=granularity, stream_audio=True) as client:
        for _ in range(8):
            numbers = rng.choices(range(1000), k=rng.randint(1, 8))
            text = " " + "".join(f"{number}{rng.choice([' ', '. '])}" for number in numbers)
            cuts = [0, *sorted(rng.choices(range(len(text)), k=rng.randrange(10))), len(text)]
            received = client.finish(*(text[start:end] for start, end in pairwise(cuts)))
            assert said(received) == numbers
            marks = [kind for kind in kinds(received[:-1]) if kind != "bytes"]
            assert marks == ["audio.start", "audio.done"] * received[-1]["total_sentences"]


def test_each_sentence_is_a_whole_file_in_one_frame(server):
    with speaking(server, split_granularity="sentence", response_format=None) as client:
        client.send("input.text", text="1 2 3. 4 5")
        start, data, done = client.next(), client.next(), client.next()
        assert (start["sentence_text"], start["format"]) == ("1 2 3.", "wav")
        with wave.open(io.BytesIO(data)) as file:
            assert (file.getnframes(), done["total_bytes"]) == (7200, len(data))
        start, _, _, flushed = client.finish()
        assert (start["sentence_index"], flushed["total_sentences"]) == (1, 2)
        client.send("session.config", stream_audio=False, response_format="pcm")
        start, data, _, _ = client.finish("6 ", "7 ", "8")
        assert (start["sentence_text"], said([data])) == ("6 7 8", [6, 7, 8])


def test_word_times_follow_the_audio_in_json(server):
    with speaking(server, word_timestamps=True, stream_audio=True) as client:
        start, *chunks, last, done, _ = client.finish("7 8")
    assert start["word_timestamps"] and done["total_bytes"] == 9600
    assert said([base64.b64decode(chunk["audio_b64"]) for chunk in chunks]) == [7, 8]
    fields = ("chunk_id", "chunk_start_ms", "chunk_end_ms", "timestamps")
    words = [
        {"word": "7", "start_ms": 0, "end_ms": 100},
        {"word": "8", "start_ms": 100, "end_ms": 200},
    ]
    rows = [tuple(map(chunk.get, fields)) for chunk in (*chunks, last)]
    assert rows == [(0, 0, 100, None), (1, 100, 200, None), (2, 0, 200, words)]


@pytest.mark.parametrize(
    ("event", "param"),
    [
        ({"type": "input.text", "text": "1"}, "type"),
        ({"type": "session.config", "voice": "nobody"}, "voice"),
        ({"type": "session.config", "speaker_embedding": [1]}, "speaker_embedding"),
        (
            {"type": "session.config", "word_timestamps": True, "stream_audio": False},
            "word_timestamps",
        ),
    ],
)
def test_a_bad_first_event_closes_the_socket(server, event, param):
    with speaking(server, configure=False) as client:
        client.socket.send(json.dumps(event))
        assert (client.next()["param"], client.close_code()) == (param, 1008)


def test_a_later_bad_event_changes_nothing(server):
    with speaking(server) as client:
        client.send("session.config", response_format="mp3", voice="nobody")
        client.send("input.text", text="1")
        client.send("session.config")
        client.send("input.text", text=5)
        client.send("input.audio")
        client.socket.send(b"\xff")
        errors = [client.next() for _ in range(5)]
        assert kinds(errors) == ["error"] * 5 and all(error["message"] for error in errors)
        assert said(client.finish("2")) == [12]


def test_an_utterance_ends_at_its_limit_or_its_failure_and_the_next_is_spoken(server):
    with speaking(server) as client:
        received = client.finish("1", " 2" * 50, " 3")
        assert (received[0]["code"], said(received)) == ("too_large", [1])
        client.send("input.text", text="1 ")
        assert kinds([client.next(), client.next()]) == ["audio.start", "bytes"]
        client.send("input.text", text="no number ")
        error, done = client.next(), client.next()
        assert error.items() >= {"code": "stage_failed", "partial_audio": True}.items()
        assert done["error"] and kinds(client.finish("2 ")) == ["session.done"]
        assert said(client.finish("3")) == [3]


def test_a_deleted_voice_stops_at_the_next_utterance(tmp_path):
    with serving(cloner().pipeline, voice_store=str(tmp_path)) as server:
        Client(server).upload("Anna")
        with speaking(server, voice="Anna") as client:
            assert said(client.finish("1")) == [1]
            Client(server).delete("Anna")
            error, _ = client.finish("1 ", "2")
            assert error["param"] == "voice"


@pytest.mark.extended
def test_a_pause_in_the_text_outlasts_the_stages_timeout():
    stages = Stages(timeout=1)
    with serving(stages.pipeline) as server, speaking(server) as client:
        client.send("input.text", text="1 ")
        assert said([client.next(), client.next()]) == [1]
        time.sleep(2.2)
        assert kinds(client.finish("2")) == ["bytes", "audio.done", "session.done"]


def test_keys_usage_and_failover_hold(tmp_path, lines, monkeypatch):  # noqa: F811
    for module in (keys, sockets):
        monkeypatch.setattr(module, "REREAD_SECONDS", 0.02)
    stages, recorder = Stages(talker=talker), Recorder()
    for stage in ("talker", "vocoder"):
        stages.clients[stage] = Mortal(stages.clients[stage], [2])
    limited = "alice: {key: a, sessions: 1}"
    with (
        with_keys(tmp_path, limited, stages, metrics=recorder) as server,
        speaking(server) as client,
    ):
        assert said(client.finish("1 2", " 3 ", "4 5")) == [1, 2, 3, 4, 5]
        assert said(client.finish("6".ljust(5000))) == [6]
        for key, status in [("a", 429), ("b", 401)]:
            with pytest.raises(InvalidStatus, match=str(status)), speaking(server, key):
                pass
        (tmp_path / "keys.yaml").write_text("bob: b")
        assert (client.next()["code"], client.close_code()) == ("invalid_api_key", 1008)
        (line,) = (line for line in lines(3) if line["status"] == 101)
    assert (line["key"], line["route"]) == ("alice", PATH)
    assert line["models"] == {"scripted": {"characters": 5009, "output_audio_seconds": 0.6}}
    priorities = [call.request["priority"] for call in stages["talker"].calls]
    assert priorities == [Priority.INTERACTIVE, Priority.INTERACTIVE, Priority.BULK]
    assert len(stages["vocoder"].calls) == 3  # it too lost a replica
    assert len(recorder.values(metrics.FIRST_AUDIO, endpoint="speech_stream")) == 2


@asynccontextmanager
async def unbuffered(stages, **limits):
    """A socket with room for one message, and no operating system's buffers behind it."""
    service = Service(stages.pipeline, Args(asr=ASR, limits=limits), Signer("test"))
    inbox, outbox = asyncio.Queue(), asyncio.Queue(1)
    scope = {"type": "websocket", "path": PATH, "query_string": b"", "headers": []}
    session = asyncio.create_task(create_app(service)(scope, inbox.get, outbox.put))

    async def send(kind, **fields):
        inbox.put_nowait(
            {"type": "websocket.receive", "text": json.dumps({"type": kind, **fields})}
        )
        await settle()

    inbox.put_nowait({"type": "websocket.connect"})
    await outbox.get()
    await send("session.config", response_format="pcm")
    yield service, send, outbox
    inbox.put_nowait({"type": "websocket.disconnect", "code": 1006})
    await session


async def test_a_client_that_does_not_read_holds_the_stages_and_one_that_leaves_frees_them():
    stages = Stages()
    async with unbuffered(stages) as (_, send, outbox):
        await send("input.text", text="1 " * 500)
        await send("input.done")
        held = stages["vocoder"].made
        assert 0 < held <= stages["talker"].made < 20
        for _ in range(20):
            await outbox.get()
        assert stages["vocoder"].made > held and stages.running == 2
    await settle()
    assert not stages.running


async def test_a_drain_lets_the_open_utterance_finish():
    async with unbuffered(Stages()) as (service, send, outbox):
        await send("input.text", text="1 ")
        draining = asyncio.create_task(service.drain.run(60))
        await send("input.text", text="2")
        await send("input.done")
        *messages, closing = [await outbox.get() for _ in range(7)]
        received = [message.get("bytes") or json.loads(message["text"]) for message in messages]
        assert said(received) == [1, 2] and kinds(received[-2:]) == ["session.done", "error"]
        assert closing["code"] == 1001 and await draining


async def test_an_idle_socket_is_closed_even_within_an_utterance():
    stages = Stages()
    async with unbuffered(stages, idle_seconds=0.3) as (_, send, outbox):
        await send("input.text", text="1 ")
        messages = [await outbox.get()]
        while messages[-1]["type"] != "websocket.close":
            messages.append(await outbox.get())
        assert json.loads(messages[-2]["text"])["code"] == "session_expired"
        assert messages[-1]["code"] == 1000 and not stages.running
