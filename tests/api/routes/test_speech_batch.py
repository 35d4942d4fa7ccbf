"""POST /v1/audio/speech/batch, on scripted stages."""

import asyncio
import base64
import io
import json
import wave
from contextlib import asynccontextmanager

import numpy as np
import pytest

from omni_ray.api.app import create_app
from omni_ray.api.inputs import voices
from omni_ray.api.routes.speech_batch import ITEMS_AT_ONCE
from omni_ray.api.schemas.speech_batch import MOST_ITEMS, SpeechBatchResponse
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.runtime import metrics
from omni_ray.runtime.priority import Priority
from omni_ray.runtime.streams import stop
from tests import scripted
from tests.api.test_key_limits import with_keys
from tests.api.test_usage import lines  # noqa: F401
from tests.scripted import Mortal, Stages, settle
from tests.support import ASR, Recorder, error_of, serving
from tests.voices.support import CLIP, cloner

BATCH = "/v1/audio/speech/batch"


def batch(server, *items, **fields):
    items = [{"input": item} if isinstance(item, str) else item for item in items]
    return server.http.post(BATCH, json={"items": items, **fields})


def numbers(result):
    """What the scripted stages said, from a WAV file whose header must have its length."""
    with wave.open(io.BytesIO(base64.b64decode(result["audio_data"], validate=True))) as file:
        audio = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        assert len(audio) == file.getnframes()
    return audio[::2400].tolist()


@pytest.fixture(scope="module")
def server():
    with serving(Stages().pipeline, limits={"speech_characters": 1000}) as server:
        yield server


def test_results_keep_their_order_and_a_bad_item_fails_alone(server):
    long = " ".join(map(str, range(200)))  # its file is read back in two pieces
    bad = [{"input": "1", "voice": "nobody"}, {"input": "1", "speed": 9}, {}, 7, "", "no number"]
    reply = batch(server, long, *bad, {"input": "1", "word_timestamps": True}, "4 5").json()
    SpeechBatchResponse.model_validate(reply)
    first, *failures, last = results = reply["results"]
    assert (reply["total"], reply["succeeded"], reply["failed"]) == (9, 2, 7)
    assert [result["index"] for result in results] == list(range(9))
    assert (numbers(first), numbers(last)) == (list(range(200)), [4, 5])
    assert last["usage"] == {"input_tokens": 3, "output_tokens": 10, "total_tokens": 13}
    causes = ["nobody", "speed", "input", "JSON object", "empty", "talker", "word_timestamps"]
    for failure, cause in zip(failures, causes, strict=True):
        assert failure["status"] == "error" and cause in failure["error"]
        assert failure["audio_data"] is None


def test_an_item_is_the_speech_of_its_own_fields_over_the_batchs(server):
    items = [{"input": "900", "sample_rate": None}, {"input": "900", "response_format": "flac"}]
    results = batch(server, *items, response_format="pcm", sample_rate=8000).json()["results"]
    for result, format in zip(results, ["pcm", "flac"], strict=True):
        assert result["media_type"] == f"audio/{format}"
        assert base64.b64decode(result["audio_data"]) == server.say("900", format, sample_rate=8000)


def test_a_batch_that_is_wrong_as_a_whole_is_refused(server):
    assert error_of(batch(server)) == (400, "items")
    assert error_of(batch(server, *["1"] * (MOST_ITEMS + 1))) == (400, "items")
    assert error_of(batch(server, "1" * 600, "1" * 600)) == (413, "items")
    assert error_of(batch(server, "1", speed=9)) == (400, "speed")
    assert error_of(batch(server, "1", model="nothing")) == (404, "model")


def test_the_batchs_clip_is_read_once_and_an_items_voice_replaces_it(tmp_path, monkeypatch):
    stages, checked = cloner("own"), []
    monkeypatch.setattr(voices.samples, "check_clip", checked.append)
    clip = {"ref_audio": base64.b64encode(CLIP).decode(), "ref_text": "Said."}
    with serving(stages.pipeline, voice_store=str(tmp_path)) as server:
        assert batch(server, "1", "2", {"input": "3", "voice": "own"}, **clip).json()["failed"] == 0
    said = sorted(call.request["ref_text"] for call in stages["talker"].calls)
    assert (said, checked) == (["Said.", "Said.", "own"], [CLIP])


def test_each_item_counts_against_the_keys_rate_and_usage(tmp_path, lines):  # noqa: F811
    stages, recorder = Stages(), Recorder()
    stages.clients["vocoder"] = Mortal(stages.clients["vocoder"], [1, 1])
    keys = "alice: {key: a, requests_per_minute: 2}"
    with with_keys(tmp_path, keys, stages, metrics=recorder) as server:
        first, second, third = batch(server, "1 2 3", "4 5", "6").json()["results"]
        (line,) = lines(1)
        assert batch(server, "1").status_code == 429
        assert server.http.post(BATCH, headers={"authorization": ""}).status_code == 401
    assert (numbers(first), numbers(second)) == ([1, 2, 3], [4, 5])
    assert third["error_code"] == "rate_limit_exceeded"
    assert (line["key"], line["route"]) == ("alice", BATCH)
    assert line["models"] == {"scripted": {"characters": 8, "output_audio_seconds": 0.5}}
    assert len(stages["vocoder"].calls) == 4  # each item lost a replica
    assert len(recorder.values(metrics.FIRST_AUDIO, endpoint="speech_batch")) == 2


def test_a_batchs_priority_is_that_of_all_its_text_and_of_its_key(tmp_path):
    stages = Stages()
    with with_keys(tmp_path, "alice: a\nbob: {key: b, priority: bulk}", stages) as server:
        batch(server, "1")
        batch(server, "1".ljust(3000), "1".ljust(3000))
        server.http.headers["authorization"] = "Bearer b"
        batch(server, "1")
    priorities = [call.request["priority"] for call in stages["talker"].calls]
    assert priorities == [Priority.INTERACTIVE, *[Priority.BULK] * 3]


@asynccontextmanager
async def stuck_batch(tmp_path, key):
    """Ten items whose talker never answers. Leaving cancels the request, as Serve does."""

    async def talker(call):
        await asyncio.Event().wait()
        async for chunk in scripted.talker(call):
            yield chunk

    (file := tmp_path / "keys.yaml").write_text(f"alice: {key}")
    stages, sent = Stages(talker=talker), asyncio.Queue()
    service = Service(stages.pipeline, Args(asr=ASR), Signer("test"), keys_file=file)
    scope = {"type": "http", "method": "POST", "path": BATCH, "query_string": b""}
    scope["headers"] = [(b"authorization", b"Bearer a")]

    async def receive():
        return {
            "type": "http.request",
            "body": json.dumps({"items": [{"input": "1"}] * 10}).encode(),
        }

    request = asyncio.create_task(create_app(service)(scope, receive, sent.put))
    assert (await sent.get())["status"] == 200
    await settle()
    yield stages, service, sent
    await stop(request)


@pytest.mark.parametrize(("key", "at_once"), [("a", ITEMS_AT_ONCE), ("{key: a, requests: 2}", 1)])
async def test_few_items_run_at_once_and_leaving_stops_them(tmp_path, key, at_once):
    async with stuck_batch(tmp_path, key) as (stages, _, _):
        assert stages["talker"].running == at_once
    await settle()
    assert (stages.running, len(stages["talker"].calls)) == (0, at_once)


async def test_a_drains_deadline_fails_the_items_left_and_the_reply_is_whole(tmp_path):
    async with stuck_batch(tmp_path, "a") as (_, service, sent):
        await service.drain.run(0)
    reply = json.loads(b"".join(sent.get_nowait()["body"] for _ in range(sent.qsize())))
    assert [result["error_code"] for result in reply["results"]] == ["shutting_down"] * 10
