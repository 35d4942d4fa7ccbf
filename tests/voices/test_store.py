import hashlib
import json
import os
import sys
import uuid
import zipfile
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from omni_ray.errors import ConfigError, InvalidRequest, StoreFailed, UnknownVoice, VoiceExists
from omni_ray.voices import archive
from omni_ray.voices.store import StoredVoice, VoiceStore


def voice(name="Anna"):
    return StoredVoice(name=name, consent="yes", created_at=1, ref_text="Hi.", file_size=4)


@pytest.fixture(params=["folder", "file", "memory"])
def place(request, tmp_path):
    places = {"folder": tmp_path / "a [b]*", "file": f"file://{tmp_path}/a"}
    return str(places.get(request.param, f"memory://{uuid.uuid4().hex}"))


@pytest.mark.parametrize("name", ["Anna", "José María", "小明", "हिन्दी", "v1.2_a-b"])
def test_a_voice_is_there_for_every_reader_until_it_is_removed(place, name):
    writer, reader = VoiceStore(place), VoiceStore(place)
    assert reader.voices() == [] and reader.get(name) is None
    writer.add(voice(name), b"clip")
    with pytest.raises(VoiceExists):
        writer.add(voice(name.upper()), b"other")
    assert reader.get(name.lower()) == (voice(name), b"clip") and reader.voices() == [voice(name)]
    writer.remove(name)
    assert reader.get(name) is None and reader.count() == 0


@given(st.text("./\\:*?[]%~ \0\nAa", max_size=8) | st.text())
@example("../outside")
@example("𐐀" * 64)
def test_no_name_leaves_the_store(tmp_path_factory, name):
    top = tmp_path_factory.mktemp("names")
    (top / "outside.voice").write_text("mine")
    store = VoiceStore(str(top / "store"))
    assert store.get(name) is None
    with pytest.raises(UnknownVoice):
        store.remove(name)
    with suppress(InvalidRequest):
        store.add(voice(name), b"clip")
        assert store.voices() == [voice(name)]
    files = {path for path in top.rglob("*") if path.is_file() and path.parent != top / "store"}
    assert files == {top / "outside.voice"}


def test_a_write_that_fails_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        assert store.voices() == []  # though the draft is there
        raise OSError(28, "no room")

    store = VoiceStore(str(tmp_path))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StoreFailed, match="No space left"):
        store.add(voice(), b"clip")
    assert list(tmp_path.iterdir()) == []


def test_format_1_opens_and_a_later_or_damaged_file_is_named(tmp_path):
    fields = {"consent": "yes", "created_at": 1, "ref_text": "Hi.", "file_size": 4}
    for name, version in [("Anna", 1), ("later", 2)]:
        with zipfile.ZipFile(tmp_path / f"{name.lower()}.voice", "w") as file:
            file.writestr("voice.json", json.dumps({"version": version, "name": name, **fields}))
            file.writestr("clip", b"clip")
    (tmp_path / "torn.voice").write_bytes((tmp_path / "anna.voice").read_bytes()[:60])
    store = VoiceStore(str(tmp_path))
    assert store.voices() == [voice()] and store.get("anna") == (voice(), b"clip")
    for name, problem in [("later", "has format 2"), ("torn", "is damaged")]:
        with pytest.raises(StoreFailed, match=problem):
            store.get(name)
        store.remove(name)
    (tmp_path / "anna.voice").rename(tmp_path / "other.voice")
    assert store.voices() == [voice("other")]


def test_a_store_that_cannot_open_is_a_config_error():
    for place in ("nonsense://user:secret@bucket", __file__):
        with pytest.raises(ConfigError, match=r"args\.voice_store") as caught:
            VoiceStore(place)
        assert "secret" not in str(caught.value)


def test_s3_without_its_extra_or_a_bucket_is_a_config_error(monkeypatch):
    for place in ("s3://", "s3://user:secret@bucket"):
        with pytest.raises(ConfigError, match=r"^args.voice_store must have the form s3://BUCKET"):
            VoiceStore(place)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ConfigError, match=r"install omni-ray\[s3\]"):
        VoiceStore("s3://bucket/voices")


def test_each_owner_has_voices_of_its_own(place):
    store, owners = VoiceStore(place), [None, "a", "A", ""]
    for owner in owners:
        assert store.get("Anna", owner) is None and store.voices(owner) == []
        store.add(voice(), repr(owner).encode(), owner)
    for owner in owners:
        assert store.get("Anna", owner)[1] == repr(owner).encode() and store.count(owner) == 1
        store.remove("Anna", owner)


@given(st.text("./\\:*?[]%~_ \0\nAa", max_size=8) | st.text())
@example("..")
@example("a.voice")
@example("𐐀" * 300)
def test_any_owner_gets_one_folder_that_an_older_release_does_not_read(tmp_path_factory, owner):
    top = tmp_path_factory.mktemp("owners")
    VoiceStore(str(top / "store")).add(voice(), b"clip", owner)
    (file,) = (path for path in top.rglob("*") if path.is_file())
    assert file.parents[1] == top / "store/private"
    assert not list(top.glob("store/*.voice"))  # all that such a release lists or opens


@pytest.mark.parametrize(
    ("owner", "folder"),
    [("team-a", "team-a"), ("Ann@x", "_" + hashlib.sha256(b"Ann@x").hexdigest())],
)
def test_a_shared_voice_moved_to_a_keys_folder_is_private(tmp_path, owner, folder):
    (store := VoiceStore(str(tmp_path))).add(voice(), b"clip")
    os.renames(tmp_path / "anna.voice", tmp_path / "private" / folder / "anna.voice")
    assert store.voices(owner) == [voice()] and store.voices() == []


def test_a_listing_follows_another_writers_changes(place):
    writer, reader = VoiceStore(place), VoiceStore(place)
    for consent in ("a", "bb", "é" * 4096):  # the last is too long for the file's head
        writer.add(latest := voice().model_copy(update={"consent": consent}), b"clip")
        reader.voices()[0].consent = "not the cache's own copy"
        assert reader.voices() == [latest]
        writer.remove("Anna")


@given(st.data())
def test_a_damaged_file_gives_its_true_metadata_or_is_named(data):
    file = bytearray(archive.pack(voice(), b"clip"))
    assert archive.peek(bytes(file), len(file)) == voice()
    place = data.draw(st.integers(0, len(file) - 1))
    if data.draw(st.booleans()):
        file[place] ^= data.draw(st.integers(1, 255))
    else:
        del file[place:]
        assert archive.peek(bytes(file), len(file)) is None
    assert archive.peek(bytes(file), len(file)) in (voice(), None)
    with suppress(archive.UnreadableVoice):
        assert archive.unpack(bytes(file), "anna.voice") == (voice(), b"clip")
