import io
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.archive.listing import RECORDINGS, TEXTS, list_paths, output_names
from omni_ray.archive.places import Place
from omni_ray.archive.texts import MOST_BYTES, read_text
from omni_ray.errors import InvalidRequest
from tests.archive.support import write_tree


def names(paths, kind=RECORDINGS):
    return [file.name for file in list_paths(paths, kind).files]


def test_a_folder_gives_its_files_of_the_kind_in_a_readers_order(tmp_path):
    junk = ["._1.md", ".git/a.md", "__MACOSX/b.md", "cover.jpg", "x.JPG", "LICENSE"]
    write_tree(tmp_path, dict.fromkeys(["10.md", "2.TXT", "1.md", "b/1.md", *junk], "x"))
    listing = list_paths([tmp_path], TEXTS)
    assert [file.name for file in listing.files] == ["1.md", "2.TXT", "10.md", "b/1.md"]
    assert listing.ignored == {".jpg": 2, "no suffix": 1}


def test_several_paths_are_mirrored_from_their_common_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_tree(tmp_path, dict.fromkeys(["a/1.wav", "b/1.wav", "b/2.dss"], "")))
    a, b = tmp_path / "a", tmp_path / "b"
    assert names([a, b]) == names([a / "../b", a / "1.wav", a]) == ["a/1.wav", "b/1.wav"]
    assert names([b / "2.dss", b / "1.wav"]) == ["1.wav", "2.dss"]
    # A mistyped path must not move the others' results.
    assert names([a, tmp_path / "c/1.wav"]) == ["1.wav", "../c/1.wav"]


def test_links_are_followed_once_and_what_cannot_be_read_is_named(tmp_path):
    write_tree(tmp_path, {"in/1.wav": "", "elsewhere/2.wav": ""})
    (tmp_path / "in/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "in")
    (tmp_path / "in/gone.wav").symlink_to(tmp_path / "nothing")
    os.mkfifo(tmp_path / "in/pipe.wav")
    assert {it.name: it.problem for it in list_paths([tmp_path / "in"], RECORDINGS).files} == {
        "1.wav": None,
        "gone.wav": "No such file or directory",
        "more/2.wav": None,
        "pipe.wav": "it is not a regular file",
    }


def test_a_url_lists_as_a_folder_does(tmp_path):
    files = dict.fromkeys(["a [1]*.wav", "b/10.mp3", "b/9.mp3", "b/._9.mp3", "c.txt"], b"123")
    remote = Place.of(f"memory://{tmp_path.name}/in/")
    for name, data in files.items():
        (remote / name).write(io.BytesIO(data))
    local = Place.of(str(write_tree(tmp_path, files)))
    for place in (local, remote):
        listed = [(file.name, file.size) for file in place.listing(RECORDINGS).files]
        assert listed == [("a [1]*.wav", 3), ("b/9.mp3", 3), ("b/10.mp3", 3)]
        assert [file.name for file in (place / "c.txt").listing(RECORDINGS).files] == ["c.txt"]


def test_an_output_keeps_its_inputs_suffix_only_to_stay_apart():
    assert output_names(["a.wav", "A.mp3", "b.v2.wav", "x.y/c"], ".srt") == {
        "a.wav": "a.wav.srt",
        "A.mp3": "A.mp3.srt",
        "b.v2.wav": "b.v2.srt",
        "x.y/c": "x.y/c.srt",
    }


@given(st.sets(st.from_regex(r"[ab](\.wav|\.mp3|\.srt){0,3}", fullmatch=True)))
def test_no_two_inputs_share_an_output(inputs):
    assert len(set(output_names(inputs, ".srt").values())) == len(inputs)


TEXT = "# Café\n\nOne.\n\n---\n\nTwo: three.\n\n---\nFour."


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        f"---\r\ntitle: Not read\r\ntags: [a]\r\n---\r\n{TEXT}\n\n".encode("utf-8-sig"),
    ],
)
def test_a_text_reads_the_same_however_it_was_saved(saved):
    assert read_text(io.BytesIO(saved)) == TEXT


@pytest.mark.parametrize(
    "text", ["---\nOne.\n\n---\nTwo.", "---\nAnna: Hello.\n\nShe left.\n---\nEnd."]
)
def test_a_rule_at_the_top_is_no_front_matter(text):
    assert read_text(io.BytesIO(text.encode())) == text


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (TEXT.encode("cp1252"), "save it as UTF-8"),
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        ("Plain".encode("utf-16-le"), "save it as UTF-8"),
        (b" \r\n", "no text"),
        (b"a" * (MOST_BYTES + 1), "limit of 32 MiB"),
    ],
    ids=["cp1252", "utf-16", "utf-16 without a mark", "blank", "huge"],
)
def test_a_text_that_cannot_be_read_says_why(saved, cause):
    with pytest.raises(InvalidRequest, match=cause):
        read_text(io.BytesIO(saved))
