import io
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omni_ray.archive.listing import InputFile
from omni_ray.archive.places import Place
from omni_ray.archive.results import BatchResults
from omni_ray.archive.rows import SCHEMA, ResultRow, TimedText, read_rows
from omni_ray.errors import OmniError
from tests.archive.support import jsonl, tree

STORED = Path(__file__).with_name("results_1")
SEGMENTS = [TimedText(start=0, end=1.5, text='"Olá"\u2028\n', speaker="A")]


def row(path, size=1, **fields):
    made = {"input": "/in", "modified": "", "task": "transcribe", "model": "m", "options": ""}
    return ResultRow(path=path, size=size, **made, **fields)


def has(results, path, size=1):
    return results.has(InputFile("", path, size), None)


def rows_of(results):
    results.file.copy_to(data := io.BytesIO())
    return list(read_rows(data, results.file.name.endswith(".parquet")))


def test_the_two_forms_have_the_same_columns():
    assert SCHEMA.names == list(ResultRow.model_fields)


ROWS = st.builds(
    row,
    st.sampled_from("abcd"),
    st.integers(0, 2),
    error=st.none() | st.just("bad"),
    text=st.text(max_size=5),
    segments=st.none() | st.just(SEGMENTS),
)


@pytest.mark.parametrize("output", ["out [1].jsonl", "out.parquet", "memory://out.parquet"])
@settings(max_examples=25)
@given(runs=st.lists(st.tuples(st.lists(ROWS, max_size=4), st.booleans()), max_size=4))
def test_each_path_has_its_latest_row_however_the_runs_ended(tmp_path_factory, output, runs):
    protocol, _, name = output.rpartition("://")
    place = Place.of(f"{protocol and 'memory://'}{tmp_path_factory.mktemp('run')}/{name}")
    latest = {}
    for rows, finishes in [*runs, ([row("z")], True)]:
        results = BatchResults(place)
        for path, last in latest.items():
            assert has(results, path, last.size) == (last.error is None)
            assert not has(results, path, last.size + 1)
        for each in rows:
            results.add(each)
            results.flush()
            latest[each.path] = each
        if finishes:
            results.finish()
    assert rows_of(results) == [latest[path] for path in sorted(latest)]
    assert list(results.folder.files()) == [place.path]


def test_a_failed_write_loses_no_row(tmp_path, monkeypatch):
    results = BatchResults(Place.of(str(tmp_path)))
    results.add(row("a"))
    results.finish()
    results.add(row("b"))
    results.flush()
    before = tree(tmp_path)

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OmniError, match="No space left"):
        patch.setattr("os.fsync", full)
        results.finish()
    assert tree(tmp_path) == before
    BatchResults(Place.of(str(tmp_path))).finish()
    assert [each["path"] for each in jsonl(tmp_path / "results.jsonl")] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("mine.jsonl", b'\n{"id": 1}\n', "row 2"),
        ("more.jsonl", json.dumps(row("a").model_dump() | {"note": 1}).encode(), "row 1.note"),
        ("cut.jsonl", b'{"path": "a', "Invalid JSON"),
        ("wide.jsonl", "{}".encode("utf-16"), "utf-8"),
        ("mine.parquet", b"no", "Parquet"),
        ("notes.csv", b"", "must end in .jsonl or .parquet"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(OmniError, match=cause):
        BatchResults(Place.of(str(tmp_path / name)))
    assert tree(tmp_path) == {name: content}


def test_a_file_that_an_editor_saved_still_resumes(tmp_path):
    (path := tmp_path / "out.jsonl").write_text(f"\ufeff{row('a').model_dump_json()}\r\n\r\n")
    assert has(BatchResults(Place.of(str(path))), "a")


@pytest.mark.parametrize("name", ["calls.jsonl", "calls.parquet"])
def test_version_1_opens_whole_with_its_journal(tmp_path, name):
    shutil.copy(STORED / name, tmp_path)
    shutil.copytree(STORED / "journal", tmp_path / f"{name}.journal")
    BatchResults(Place.of(str(tmp_path / name))).finish()
    path = tmp_path / name
    found = jsonl(path) if name.endswith(".jsonl") else pq.read_table(path).to_pylist()
    (part,) = (STORED / "journal").iterdir()
    expected = [*jsonl(STORED / "calls.jsonl"), *jsonl(part)]
    assert len(found) == 3
    for old, new in zip(expected, found, strict=True):
        assert old.items() <= new.items()
