"""Every route that speaks is marked last, with a scripted model whose talker ignores `speed`."""

import base64
import json
from dataclasses import replace

import numpy as np
import pytest
from websockets.sync.client import connect

from omni_ray.config import Args
from omni_ray.in_process import LocalStage
from omni_ray.media.raw import unpack
from omni_ray.media.tempo import Tempo
from omni_ray.models import load_stage, open_models
from omni_ray.pipeline import Job, Pipeline, Voice
from omni_ray.pipeline.usage import Quantity
from omni_ray.runtime.streams import numbered, stream_of
from omni_ray.stages import WATERMARK
from tests import scripted
from tests.api.live import caller as live
from tests.api.realtime import caller as realtime
from tests.scripted import Mortal, Script, Stages, collect, joined
from tests.support import TTS, serving
from tests.watermark.support import RUNTIME, perth_marked, score

SPEC = replace(scripted.SPEC, supports_speed=False, watermarked=True)
TEXT = "0 1 2"  # as the scripted thinker replies; each number is a third of `speech`


@pytest.fixture(scope="module")
def vocoder(perth, speech):
    async def thirds(call):
        async for n, chunk in numbered(call.inputs, call.consumed):
            audio = np.array_split(speech, 3)[chunk.bulk["latent"][0]]
            yield {"offset": n, "consumed": n + 1, "audio": audio, "sample_rate": 24_000}

    part = perth.around(Script(thirds), RUNTIME)
    return LocalStage(RUNTIME, dict.fromkeys(["speak", "chat", WATERMARK], part))


def pipeline_with(vocoder, spec=SPEC):
    return Pipeline([spec], Stages(spec=spec).clients | {"vocoder": vocoder})


@pytest.fixture(scope="module")
def server(vocoder):
    with serving(pipeline_with(vocoder)) as server:
        yield server


def stretched(audio, speed):
    tempo = Tempo(speed, 24_000)
    return audio if speed == 1 else np.concatenate([tempo.feed(audio), tempo.feed(None)])


def by_speech(server, speed):
    return server.say(TEXT, "pcm", speed=speed)


def by_batch(server, speed):
    body = {"items": [{"input": TEXT}], "speed": speed, "response_format": "pcm"}
    (result,) = server.http.post("/v1/audio/speech/batch", json=body).json()["results"]
    return base64.b64decode(result["audio_data"])


def by_socket(server, speed):
    with connect(f"ws{server.url[4:]}/v1/audio/speech/stream") as socket:
        config = {"type": "session.config", "speed": speed, "response_format": "pcm"}
        for event in config, {"type": "input.text", "text": TEXT}, {"type": "input.done"}:
            socket.send(json.dumps(event))
        audio = b""
        for message in socket:
            if isinstance(message, bytes):
                audio += message
            elif json.loads(message)["type"] in ("session.done", "error"):
                break
        return audio


def by_chat(server, speed):
    voice = {"voice": "alloy", "format": "pcm16"}
    reply = server.ask("Count.", modalities=["text", "audio"], audio=voice, max_tokens=3)
    return base64.b64decode(reply.choices[0].message.audio.data)


def by_realtime(server, speed):
    with realtime.calling(server) as call:
        call.update(audio={"output": {"speed": speed}}, max_output_tokens=3)
        call.ask("Count.")
        return call.reply().audio


def by_reading_aloud(server, speed):
    with realtime.calling(server) as call:
        call.update(audio={"output": {"speed": speed}})
        call.read(TEXT)
        return call.reply().audio


@pytest.mark.parametrize(
    ("route", "speed"),
    [
        (by_speech, 1),
        (by_speech, 0.5),
        (by_batch, 1.5),
        (by_socket, 1.5),
        (by_chat, 1),  # which has no speed
        (by_realtime, 1.5),
        (by_reading_aloud, 1.5),
    ],
)
def test_the_mark_is_added_once_and_after_the_stretch(server, detector, speech, route, speed):
    audio = unpack(route(server, speed))
    np.testing.assert_allclose(audio, perth_marked(stretched(speech, speed)), atol=1e-4, rtol=0)
    assert score(detector, audio) > 0.95


def test_live_is_marked(server, detector):
    with live.calling(server) as call:
        call.sdk.session.commentary.append(content="Count.", delegation_id=None)
        call.until(lambda: np.count_nonzero(unpack(call.audio)) > 24_000)
        call.close()
    assert score(detector, unpack(call.audio)) > 0.95


async def test_an_omni_models_reply_is_marked_after_the_stretch(vocoder, speech):
    async def thinker(call):
        yield {"offset": 0, "text": TEXT, "finish_reason": "stop"}

    async def talker(call):
        assert call.request["speed"] == 1
        for n in range(3):
            yield {"offset": n, "bulk": {"latent": np.array([n])}}

    spec = replace(SPEC, routes={**SPEC.routes, "chat": ("thinker", "talker", "vocoder")})
    stages = Stages(spec=spec, thinker=thinker, talker=talker).clients | {"vocoder": vocoder}
    chunks = await collect(Pipeline([spec], stages).chat(Job(), {}, Voice("plain", 2)))
    audio = joined([chunk for chunk in chunks if "audio" in chunk])
    np.testing.assert_allclose(audio, perth_marked(stretched(speech, 2)), atol=1e-5, rtol=0)


async def speak(pipeline, job):
    return joined(await collect(pipeline.speak(job, stream_of([{"text": TEXT}]), Voice("", 1.5))))


# The lives go to the vocoder's call and to the call that marks, in the order in which they connect.
@pytest.mark.parametrize("lives", [[1], [9, 1], [9, 2, 1], [2, 1, 1, 1], [9, 4]])
async def test_stretched_audio_resumes_to_the_sample_and_is_counted_once(vocoder, speech, lives):
    expected = await speak(pipeline_with(vocoder), Job())
    mortal, job = Mortal(vocoder, lives), Job()
    np.testing.assert_array_equal(await speak(pipeline_with(mortal), job), expected)
    assert not mortal.lifetimes
    assert job.usage.total(Quantity.OUTPUT_AUDIO_SECONDS) == pytest.approx(len(speech) / 24_000)


def test_max_new_tokens_counts_frames_before_the_stretch(server):
    audio = unpack(server.say(TEXT, "pcm", speed=0.5, max_new_tokens=10))
    assert len(audio) == round(10 * 0.08 / 0.5 * 24_000)


async def test_a_replica_without_the_watermark_serves_a_gateway_from_before_an_update():
    relay = load_stage(open_models(Args(tts=TTS)), RUNTIME)[WATERMARK]
    plain = LocalStage(RUNTIME, {"speak": Script(scripted.vocoder), WATERMARK: relay})
    expected = await speak(pipeline_with(plain, replace(SPEC, watermarked=False)), Job())
    np.testing.assert_array_equal(await speak(pipeline_with(plain), Job()), expected)
