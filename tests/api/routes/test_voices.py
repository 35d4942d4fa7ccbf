"""Cloning and stored voices, with the tiny CosyVoice3 as the speech of the default cascade."""

import base64
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.in_process import LocalStage, load_pipeline
from omni_ray.pipeline import Pipeline
from tests.api.realtime.caller import calling
from tests.support import SENTENCES, error_of, samples, serving, sound_file, tone, wer
from tests.tiny.speech import ANNA, BORIS, cloning

VOICES = "/v1/audio/voices"


@pytest.fixture(scope="module")
def cascade(cosy, pipeline):
    """As `load_pipeline` would make it, without loading the default models again."""
    encoder = pipeline.stages["encoder"].host
    parts = encoder._models | cosy.stages["encoder"].host._models
    stages = {**pipeline.stages, **cosy.stages, "encoder": LocalStage(encoder.runtime, parts)}
    return Pipeline([*pipeline.specs[:2], *cosy.specs], stages)


@pytest.fixture
def server(cosy, tmp_path):
    with serving(cosy, voice_store=str(tmp_path / "store")) as server:
        yield server


def upload(server, name="Anna", clip=ANNA, headers=None, **fields):
    fields = {"name": name, "consent": "form 17", "ref_text": "What the clip says.", **fields}
    return server.http.post(VOICES, data=fields, files={"audio_sample": clip}, headers=headers)


def speech(server, **fields):
    return server.http.post("/v1/audio/speech", json={"input": "Hi.", **fields})


def test_cosyvoice3_stores_lists_and_deletes_a_voice(server, cosy, tmp_path):
    made = upload(server, speaker_description="calm").json()
    assert (
        made["success"] and made["voice"].items() >= {"consent": "form 17", "name": "Anna"}.items()
    )
    assert server.http.get(VOICES).json() == {
        "voices": [{"id": "Anna", "name": "Anna", "model": cosy.spec("speak").name}],
        "uploaded_voices": [made["voice"]],
    }
    audio = server.say("Hi.", **cloning(ANNA))
    assert server.say("Hi.", voice={"id": "anna"}) == audio != server.say("Hi.", **cloning(BORIS))
    assert server.say("Hi.", voice="Anna", ref_text="No.") == server.say(
        "Hi.", **cloning(ANNA, "No.")
    )
    assert error_of(upload(server, "ANNA", BORIS)) == (409, "name")
    with serving(cosy, voice_store=str(tmp_path / "store")) as other:
        assert other.say("Hi.", voice="Anna") == audio
        assert other.http.delete(f"{VOICES}/Anna").json()["success"]
    assert error_of(speech(server, voice="Anna")) == (400, "voice")
    assert error_of(server.http.delete(f"{VOICES}/Anna")) == (404, "name")
    assert list((tmp_path / "store").iterdir()) == []


def test_cosyvoice3_without_a_voice_says_how_to_add_one(server, tiny_cosy, tmp_path):
    refusal = speech(server, voice="alloy")
    assert error_of(refusal) == (400, "voice") and f"POST {VOICES}" in refusal.text
    upload(server, "default")
    upload(server, "ash", BORIS)
    assert [voice["id"] for voice in server.http.get(VOICES).json()["voices"]] == ["default", "ash"]
    audio = server.say("Hi.", **cloning(ANNA))
    assert (
        server.say("Hi.", voice="") == server.say("Hi.") == audio != server.say("Hi.", voice="ash")
    )
    (tmp_path / "anna.wav").write_bytes(ANNA)
    voice = {"audio": str(tmp_path / "anna.wav"), "text": "What the clip says."}
    with serving(load_pipeline(Args(tts={"model": str(tiny_cosy), "voice": voice}))) as configured:
        assert configured.say("Hi.") == audio
        assert error_of(upload(configured, "Default")) == (409, "name")
    with pytest.raises(ConfigError, match=r"args\.tts\.voice\.audio: .*No such file"):
        load_pipeline(Args(tts={"model": str(tiny_cosy), "voice": {"audio": "nowhere.wav"}}))


def test_cosyvoice3_takes_each_speech_option(server):
    anna = cloning(ANNA)
    usual, timbre = server.say("Hello.", **anna), server.say("Hello.", **anna, cross_lingual=True)
    assert usual != timbre == server.say("Hello.", **cloning(ANNA, ""))
    assert server.say("Hello.", **anna, instructions="Shout.") not in (usual, timbre)
    assert server.say("Hello.", **anna, seed=2) != usual
    as_url = anna | {"ref_audio": f"data:audio/wav;base64,{anna['ref_audio']}"}
    assert server.say("Hello.", **as_url) == usual
    slow = server.say("Hello.", speed=0.5, **anna)
    assert len(samples(slow)[0]) == pytest.approx(2 * len(samples(usual)[0]), rel=0.15)
    assert error_of(speech(server, **anna, instructions="a" * 5000)) == (413, "instructions")
    assert error_of(speech(server, **cloning(ANNA, "a" * 1001))) == (400, "ref_text")


@pytest.mark.parametrize(
    ("clip", "status", "cause"),
    [
        (b"junk", 400, "no known format"),
        (sound_file(tone(0.5), 16_000), 400, "1 to 30 seconds"),
        (sound_file(tone(31), 16_000), 400, "1 to 30 seconds"),
        (sound_file(np.zeros(32_000), 16_000), 400, "silent"),
        (ANNA + bytes(10 * 2**20), 413, "10485760 bytes"),
    ],
    ids=["junk", "short", "long", "silent", "large"],
)
def test_cosyvoice3_refuses_a_bad_clip(server, clip, status, cause):
    for response, param in [
        (speech(server, **cloning(clip)), "ref_audio"),
        (upload(server, clip=clip), "audio_sample"),
    ]:
        assert error_of(response) == (status, param) and cause in response.text
    assert server.http.get(VOICES).json()["uploaded_voices"] == []


def test_cosyvoice3_refuses_a_bad_upload(server, cosy, tmp_path):
    assert error_of(upload(server, consent=" ")) == (400, "consent")
    assert error_of(upload(server, "../up")) == (400, "name")
    assert error_of(server.http.post(VOICES, json={"name": "a"})) == (400, None)
    assert error_of(upload(server, headers={"origin": "http://elsewhere.test"})) == (403, None)
    assert error_of(speech(server, ref_audio="file:///etc/hosts")) == (400, "ref_audio")
    with serving(cosy, voice_store=str(tmp_path), limits={"voices": 1}) as small:
        assert [upload(small, name).status_code for name in "ab"] == [200, 400]


def test_cosyvoice3_lets_one_of_many_uploads_of_a_name_win(server):
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda n: upload(server, consent=str(n)), range(6)))
    assert sorted(reply.status_code for reply in replies) == [200, *[409] * 5]
    (winner,) = (reply.json()["voice"] for reply in replies if reply.is_success)
    assert server.http.get(VOICES).json()["uploaded_voices"] == [winner]


def test_a_model_that_cannot_clone_a_cosyvoice3_voice_says_so(server, pipeline, tmp_path):
    upload(server)
    with serving(pipeline, voice_store=str(tmp_path / "store")) as piper:
        for response in (
            upload(piper, "b"),
            speech(piper, voice="Anna"),
            speech(piper, **cloning(ANNA)),
        ):
            assert response.status_code == 400 and "cannot clone" in response.text
        assert "Anna" not in str(piper.http.get(VOICES).json()["voices"])
        with calling(piper) as caller:
            caller.sdk.session.update(session={"audio": {"output": {"voice": "Anna"}}})
            assert "cannot clone" in caller.until("error")["error"]["message"]


def test_cosyvoice3_in_a_cascade_transcribes_a_clip_that_has_no_text(cascade, api, tmp_path):
    clip = api.say(SENTENCES[0])
    with serving(cascade, voice_store=str(tmp_path)) as server:
        text = upload(server, clip=clip, ref_text="").json()["voice"]["ref_text"]
        assert wer(SENTENCES[0], text) < 0.3
        audio = server.say("Hi.", **cloning(clip, text))
        assert server.say("Hi.", **cloning(clip, "")) == server.say("Hi.", voice="Anna") == audio
    with zipfile.ZipFile(tmp_path / "anna.voice") as stored:
        assert stored.read("clip") == clip and json.loads(stored.read("voice.json"))["version"] == 1


def test_cosyvoice3_speaks_a_stored_voice_in_chat_and_realtime(cascade, tmp_path):
    with serving(cascade, voice_store=str(tmp_path)) as server:
        upload(server)
        upload(server, "Boris", BORIS)

        def answer(voice):
            options = {"modalities": ["text", "audio"], "seed": 1, "max_tokens": 4}
            reply = server.ask("Hi!", audio={"voice": voice, "format": "pcm16"}, **options)
            return base64.b64decode(reply.choices[0].message.audio.data)

        assert answer("Anna") == answer("anna") != answer("Boris") and answer("Anna")
        with calling(server) as caller:
            caller.read("Hello.")
            assert f"POST {VOICES}" in caller.reply().done["status_details"]["error"]["message"]
            caller.sdk.session.update(session={"audio": {"output": {"voice": "Nobody"}}})
            assert caller.until("error")["error"]["param"] == "session.audio.output.voice"
            caller.update(audio={"output": {"voice": "Anna"}}, max_output_tokens=4)
            caller.ask("Hi!")
            assert caller.reply().audio
            server.http.delete(f"{VOICES}/Anna")
            caller.read("Hello.")
            assert caller.reply().ending[0] == "failed"
