"""Private voices through the API, with two keys."""

import pytest

from tests.api.realtime.caller import calling
from tests.support import error_of, serving
from tests.voices.support import CLIP, VOICES, Client, cloner

SPOKEN = {"messages": [{"role": "user", "content": "Hi"}], "modalities": ["text", "audio"]}


@pytest.fixture
def stages():
    return cloner()


@pytest.fixture
def server(stages, tmp_path):
    with serving(
        stages.pipeline, ["a", "b"], voice_store=str(tmp_path), limits={"voices": 2}
    ) as it:
        yield it


@pytest.fixture
def clients(server):
    return Client(server, "a"), Client(server, "b")


def last_voice(stages):
    return stages["talker"].calls[-1].request["ref_text"]


def session(voice):
    return {"audio": {"output": {"voice": voice}}}


def chat(client, voice):
    body = SPOKEN | {"audio": {"voice": voice, "format": "wav"}}
    return client.request("POST", "/v1/chat/completions", json=body)


def secret(client, voice):
    return client.request("POST", "/v1/realtime/client_secrets", json={"session": session(voice)})


def test_another_key_gets_the_same_replies_as_if_the_voices_did_not_exist(clients):
    alice, bob = clients

    def replies():
        made = [bob.listing(), chat(bob, "Anna"), secret(bob, "Anna")]
        names = ("Anna", "default", "alloy", "", "private/anna")
        made += [bob.speak(name) for name in names] + [bob.delete(name) for name in names]
        made += [bob.delete("Anna", private=private) for private in (True, False)]
        return [(reply.status_code, reply.text) for reply in made]

    before = replies()
    for name in ("Anna", "default"):
        assert alice.upload(name, private="true").json()["voice"]["private"] is True
        assert alice.speak(name).is_success
    assert len(alice.listing().json()["uploaded_voices"]) == 2
    assert replies() == before
    assert error_of(alice.upload("Third", private="true")) == (400, "name")  # her own limit
    assert bob.upload("Anna", private="true").is_success and bob.upload("Anna").is_success


def test_a_private_voice_hides_a_shared_one_from_its_key_alone(clients, stages):
    alice, bob = clients
    alice.upload("DEFAULT", private="true", ref_text="private")
    bob.upload("default", ref_text="shared")
    assert error_of(alice.upload("default", private="true")) == (409, "name")
    for client, heard in [(alice, "private"), (bob, "shared")]:
        assert client.speak("alloy").is_success and last_voice(stages) == heard
        assert chat(client, "default").is_success and last_voice(stages) == heard
    listing = alice.listing().json()
    assert [voice["id"] for voice in listing["voices"]] == ["DEFAULT"]
    assert [voice.get("private") for voice in listing["uploaded_voices"]] == [True, None]
    assert alice.delete("default").is_success
    assert error_of(alice.delete("default", private=True)) == (404, "name")
    assert alice.speak("alloy").is_success and last_voice(stages) == "shared"
    alice.upload("default", private="true", ref_text="private")
    assert alice.delete("default", private=False).is_success
    assert alice.speak("alloy").is_success and not bob.speak("alloy").is_success


def test_realtime_speaks_a_private_voice_for_its_key_and_that_keys_secrets(server, clients, stages):
    alice, bob = clients
    alice.upload("Anna", private="true", ref_text="private")
    for key in ("a", secret(alice, "Anna").json()["value"]):
        with calling(server, key) as caller:
            caller.update(**session("Anna"))
            caller.read("1")
            assert caller.reply().audio and last_voice(stages) == "private"
    for key in ("b", secret(bob, "alloy").json()["value"]):
        with calling(server, key) as caller:
            caller.sdk.session.update(session=session("Anna"))
            assert "there is no voice 'Anna'" in caller.until("error")["error"]["message"]


def test_a_voice_that_was_meant_to_be_private_is_never_shared(clients, stages, tmp_path):
    alice, bob = clients
    for field in {"private": "maybe"}, {"private": ""}, {"Private": "true"}, {"is_private": "1"}:
        assert error_of(alice.upload("Anna", **field)) == (400, "private")
    files = {"audio_sample": CLIP, "private": b"true"}
    as_file = alice.request("POST", VOICES, data={"name": "Anna", "consent": "yes"}, files=files)
    assert as_file.status_code == 400
    assert alice.upload("Anna", f"{VOICES}?private=true").json()["voice"]["private"]
    assert bob.listing().json()["uploaded_voices"] == []
    with serving(stages.pipeline, voice_store=str(tmp_path)) as keyless:
        assert error_of(Client(keyless).upload("Boris", private="true")) == (400, "private")
        assert Client(keyless, "a").listing().json()["uploaded_voices"] == []
