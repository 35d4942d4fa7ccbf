"""Consent recordings, and OpenAI's SDK storing a voice with one."""

import uuid

import openai
import pytest
from openai.types.audio import Voice, VoiceConsent, VoiceConsentDeleted, VoiceDeleted

from omni_ray.voices.consents import StoredConsent, UnknownConsent
from omni_ray.voices.store import VoiceStore
from tests.snippets import run_snippet
from tests.support import error_of, samples, serving
from tests.voices.support import CLIP, Client, cloner

CONSENTS = "/v1/audio/voice_consents"


def record(client, clip=CLIP, **fields):
    fields = {"name": "Anna agrees", "language": "en-US", **fields}
    return client.request("POST", CONSENTS, data=fields, files={"recording": clip})


def checked(kind, reply):
    return kind.model_validate(reply.to_dict())


def test_the_sdk_stores_a_voice_with_a_consent_and_deletes_both(tmp_path):
    with serving(cloner().pipeline, voice_store=str(tmp_path)) as server:
        voices, consents = server.openai.audio.voices, server.openai.audio.voice_consents
        made = [consents.create(name=name, language="de", recording=CLIP) for name in "abc"]
        consent = checked(VoiceConsent, made[0])
        assert [each.name for each in consents.list(limit=2)] == ["c", "b", "a"]
        assert consents.update(consent.id, name="../Änna").name == "../Änna"
        assert consents.retrieve(consent.id) == made[0].model_copy(update={"name": "../Änna"})
        assert (tmp_path / f"consents/{consent.id}.audio").read_bytes() == CLIP
        said = {"ref_text": "Hi."}
        voice = voices.create(name="Anna B", consent=consent.id, audio_sample=CLIP, extra_body=said)
        assert server.say("1", voice={"id": checked(Voice, voice).id})
        (listed,) = Client(server).listing().json()["uploaded_voices"]
        assert listed["consent"] == consent.id
        assert checked(VoiceDeleted, voices.delete(voice.id)).id == "Anna B"
        for each in consents.list(limit=1):  # each page's cursor has been deleted
            assert checked(VoiceConsentDeleted, consents.delete(each.id)).deleted
        with pytest.raises(openai.NotFoundError, match="no consent"):
            consents.retrieve(consent.id)
        with pytest.raises(openai.BadRequestError, match="no model designs a voice"):
            voices.create(name="Boris", type="prompt", prompt="A calm man")
        embedded = Client(server).upload("Boris", speaker_embedding="[0.1]")
        assert error_of(embedded) == (400, "speaker_embedding")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.extended
def test_the_docs_snippet_runs(cosy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("consent.wav", "anna.wav"):
        (tmp_path / name).write_bytes(CLIP)
    with serving(cosy, voice_store=str(tmp_path / "store")) as server:
        run_snippet("Consent recordings", server.url, "voices")["client"].close()
    assert len(samples((tmp_path / "morning.mp3").read_bytes())[0])


def test_consents_have_the_privacy_and_limits_of_voices(tmp_path):
    options = {"voice_store": str(tmp_path), "limits": {"voices": 1}}
    with serving(cloner().pipeline, ["a", "b"], **options) as server:
        alice, bob = Client(server, "a"), Client(server, "b")
        assert record(Client(server, "c")).status_code == 401
        assert error_of(record(alice, b"junk")) == (400, "recording")
        assert error_of(record(alice, language="not a tag")) == (400, "language")
        assert error_of(record(alice, is_private="true")) == (400, "private")
        shared, own = record(alice).json(), record(alice, private="true").json()
        assert error_of(record(bob)) == error_of(record(alice, private="true")) == (400, "name")
        assert alice.request("GET", CONSENTS).json()["data"] == [own, shared]
        assert bob.request("GET", CONSENTS).json()["data"] == [shared]
        for method in ("GET", "POST", "DELETE"):
            reply = bob.request(method, f"{CONSENTS}/{own['id']}", json={"name": "Mine"})
            assert error_of(reply) == (404, "consent_id")
        assert error_of(bob.request("GET", CONSENTS, params={"limit": 0})) == (400, "limit")
        assert alice.upload("Anna").status_code == 200  # they take none of the voices' room


def test_a_damaged_consent_is_left_out_of_the_list_and_can_be_deleted(tmp_path):
    consents = VoiceStore(str(tmp_path)).consents
    older, newer = (StoredConsent.new(name, "en") for name in "ab")
    for consent in (older, newer):
        consents.add(consent, b"clip", None)
    (tmp_path / f"consents/{newer.id}.json").write_text("{")
    assert consents.newest([None], 1) == [(older, None)]
    consents.remove(newer.id, [None])
    assert consents.count(None) == 1


def test_a_consent_at_a_url_is_renamed_and_found_only_by_its_id():
    store, consent = VoiceStore(f"memory://{uuid.uuid4().hex}"), StoredConsent.new("a", "en")
    store.consents.add(consent, b"clip", None)
    store.consents.rename(consent.id, "b", [None])
    assert store.consents.get(consent.id, [None])[0].name == "b" and store.count() == 0
    with pytest.raises(UnknownConsent):
        store.consents.get(f"../consents/{consent.id}", [None])
