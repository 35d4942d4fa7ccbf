import json
import os
import uuid
import zipfile
from contextlib import suppress

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from omni_ray.errors import ConfigError, InvalidRequest, StoreFailed, UnknownVoice, VoiceExists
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
