"""Cached files are checked against the hub's hashes, once for each change."""

import hashlib
import os
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import pytest

from omni_ray.checkpoint import auditing, cache
from omni_ray.errors import ConfigError
from tests.checkpoint.toy import NAME, WEIGHTS, fetched, llm_files, opened, zero_part


@pytest.fixture(autouse=True)
def _pushed(hub):
    hub.push(NAME, llm_files())


@pytest.fixture
def hashed(monkeypatch):
    """The name of each file that is read for its hash."""
    names, digest = [], hashlib.file_digest

    def counted(file, start):
        names.append(Path(file.name).name)
        return digest(file, start)

    monkeypatch.setattr(hashlib, "file_digest", counted)
    return names


def restart():
    cache._verdicts.clear()


def drop_links(hub):
    """As `cp -rL` does."""
    copy = shutil.copytree(hub.cache, hub.cache.with_name("copy"))
    shutil.rmtree(hub.cache)
    copy.rename(hub.cache)


@pytest.mark.parametrize("file", [WEIGHTS, "config.json", "generation_config.json"])
@pytest.mark.parametrize("damage", [zero_part, lambda path: os.truncate(path, 5)])
def test_a_damaged_file_is_refused_even_offline(go_offline, file, damage):
    path = fetched().path(file)
    before = path.stat()
    damage(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    go_offline()
    for _ in range(2):
        with pytest.raises(ConfigError, match=f"{file} of '{NAME}' is damaged.*omni-ray download"):
            fetched()
        restart()


def test_deleting_the_file_that_the_error_names_mends_it():
    zero_part(fetched().path(WEIGHTS))
    with pytest.raises(ConfigError) as caught:
        fetched()
    Path(re.search("delete (.+) and start again", caught.value.message)[1]).unlink()
    assert fetched().path(WEIGHTS).read_bytes() == llm_files()[WEIGHTS]


def test_a_file_is_hashed_once_for_each_change(hub, hashed):
    path = fetched().path(WEIGHTS)
    restart()
    hub.push(NAME, llm_files())  # another commit, with the same blobs
    fetched()
    assert hashed.count(WEIGHTS) == 1
    path.write_bytes(path.read_bytes())
    fetched()
    assert hashed.count(WEIGHTS) == 2


def test_replicas_that_start_together_hash_a_file_once(hashed):
    checkpoint, together = opened().checkpoint, threading.Barrier(4)
    huggingface_hub.hf_hub_download(NAME, WEIGHTS)

    def start(_):
        together.wait(60)
        return checkpoint.path(WEIGHTS)

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(start, range(4)))) == 1
    assert hashed.count(WEIGHTS) == 1


@pytest.mark.parametrize(("writable", "hashes"), [(True, 1), (False, 2)])
def test_a_cache_that_cannot_be_written_is_still_checked(
    hub, hashed, monkeypatch, writable, hashes
):
    huggingface_hub.hf_hub_download(NAME, WEIGHTS)
    (hub.cache / "models--acme--llm/.omni-ray").touch()  # no mode stops root, and this does
    if not writable:
        monkeypatch.setenv("OMNI_RAY_CACHE", "/dev/null/cache")
    for _ in range(2):
        restart()
        path = fetched().path(WEIGHTS)
    assert hashed.count(WEIGHTS) == hashes
    zero_part(path)
    with pytest.raises(ConfigError, match="is damaged"):
        fetched()


@pytest.mark.parametrize("junk", [b"", b"\xff\0", b"7", b'{"a": 1}'])
def test_damaged_records_and_refs_are_made_again(hub, go_offline, junk):
    commit = fetched().revision
    for path in [*hub.cache.glob("*/.omni-ray/*/*"), *hub.cache.glob("*/refs/*")]:
        path.write_bytes(junk)
    restart()
    fetched()
    go_offline()
    assert (fetched().revision, fetched().unlisted) == (commit, "")


def test_a_blob_in_the_shared_store_is_known_by_its_own_name(hub):
    blob = fetched().path(WEIGHTS).resolve()
    blob.symlink_to(stored := blob.rename(hub.cache / ("a" * 64)))
    fetched()
    zero_part(stored)
    with pytest.raises(ConfigError, match=f"delete {stored}"):
        fetched()


@pytest.mark.parametrize("hashes_from", ["the hub", "an audit"])
def test_a_cache_without_links_is_checked_and_repaired(hub, hashes_from):
    if hashes_from == "an audit":
        with auditing():
            fetched()
        hub.fail("HEAD", 503)
    path = fetched().path(WEIGHTS)
    drop_links(hub)
    zero_part(path)
    with pytest.raises(ConfigError, match="is damaged"):
        fetched()
    hub.faults.clear()
    with auditing():
        fetched()
    assert fetched().path(WEIGHTS).read_bytes() == llm_files()[WEIGHTS]


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256"])
def test_a_mirrors_own_etags_are_not_taken_for_damage(hub, algorithm):
    hub.etag = lambda _, data: hashlib.new(algorithm, data).hexdigest()
    assert fetched().json("config.json")["v"] == 1


def test_an_audit_finds_damage_that_left_no_trace(monkeypatch):
    monkeypatch.setattr(cache, "file_stamp", lambda _: (0,))
    zero_part(path := fetched().path(WEIGHTS))
    with auditing() as audit:
        fetched()
    assert audit.repaired == {path}
    assert path.read_bytes() == llm_files()[WEIGHTS]


def test_a_file_that_arrives_damaged_is_refused(hub):
    hub.etag = lambda file, data: hashlib.sha256(data + b"!" * (file == WEIGHTS)).hexdigest()
    with pytest.raises(ConfigError, match=f"{WEIGHTS} of '{NAME}' is damaged"):
        fetched()
    with auditing(), pytest.raises(ConfigError, match=f"{WEIGHTS}.*arrives with the wrong hash"):
        fetched()
