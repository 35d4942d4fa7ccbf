"""The disk cache gives the right files, whatever has happened to it or to their sources."""

import errno
import multiprocessing
import os
import shutil
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from omni_ray import local_only
from omni_ray.errors import ConfigError
from omni_ray.runtime import disk_cache
from omni_ray.runtime.disk_cache import cached_folder


class Shouter:
    """Caches a source file in capitals, and counts how often it had to make that."""

    def __init__(self, source, text="some weights"):
        self.source, self.writes = source, 0
        source.write_text(text)

    def write(self, folder):
        self.writes += 1
        (folder / "result").write_text(self.source.read_text().upper())

    def read(self, key="key", write=None):
        with cached_folder(key, [self.source], write or self.write) as folder:
            return (folder / "result").read_text()


@pytest.fixture
def shouter(tmp_path, monkeypatch):
    monkeypatch.setenv("OMNI_RAY_CACHE", str(tmp_path / "my cache"))
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    return Shouter(tmp_path / "source")


def entries():
    return [path for path in local_only.cache_folder().glob("graphs/*") if path.name != "locks"]


def test_each_key_is_written_once(shouter):
    assert [shouter.read(key) for key in ("a", "b", "a", "b")] == ["SOME WEIGHTS"] * 4
    assert shouter.writes == 2


def test_a_source_replaced_with_its_size_and_time_misses(shouter):
    shouter.read()
    before = shouter.source.stat()
    while shouter.source.stat().st_ctime_ns == before.st_ctime_ns:  # until the clock ticks
        shouter.source.write_text("more weights")
        os.utime(shouter.source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert shouter.read() == "MORE WEIGHTS"
    assert len(entries()) == 1


def test_a_change_of_code_replaces_the_entry(shouter, monkeypatch):
    shouter.read()
    monkeypatch.setattr(disk_cache, "CODE", "newer")
    shouter.read()
    assert (shouter.writes, len(entries())) == (2, 1)


@pytest.mark.parametrize("file", ["result", "manifest.json"])
@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: os.truncate(path, 5),
        lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\xff"),
        lambda path: path.write_text("{}"),
    ],
    ids=["deleted", "truncated", "one byte", "emptied"],
)
def test_a_damaged_entry_is_written_again(shouter, file, damage):
    shouter.read()
    damage(entries()[0] / file)
    assert shouter.read() == shouter.read() == "SOME WEIGHTS"
    assert shouter.writes == 2


def write_and_die(source):
    def write(folder):
        (folder / "result").write_text("SOME")
        os.kill(os.getpid(), signal.SIGKILL)

    with cached_folder("key", [source], write):
        pass


def test_a_kill_in_mid_write_leaves_nothing_after_the_next_start(shouter):
    child = multiprocessing.get_context("spawn").Process(
        target=write_and_die, args=[shouter.source]
    )
    child.start()
    child.join(120)
    assert child.exitcode == -signal.SIGKILL
    (unfinished,) = entries()
    assert shouter.read() == "SOME WEIGHTS"
    assert len(entries()) == 1 and not unfinished.exists()


def test_replicas_that_start_together_write_once(shouter):
    def slowly(folder):
        time.sleep(0.2)
        shouter.write(folder)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: shouter.read(write=slowly), range(4)))
    assert (results, shouter.writes) == (["SOME WEIGHTS"] * 4, 1)


def test_a_stuck_writer_is_not_waited_for(shouter, monkeypatch):
    monkeypatch.setattr(disk_cache, "LOCK_SECONDS", 0.1)

    def stuck(folder):
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(shouter.read).result() == "SOME WEIGHTS"
        shouter.write(folder)

    assert shouter.read(write=stuck) == "SOME WEIGHTS"
    assert shouter.writes == 2


def test_a_full_cache_is_done_without(shouter, tmp_path, caplog):
    def write(folder):
        shouter.write(folder)
        if folder.is_relative_to(local_only.cache_folder()):
            raise OSError(errno.ENOSPC, "No space left on device")

    assert shouter.read(write=write) == "SOME WEIGHTS"
    assert not entries() and not list((tmp_path / "temp").iterdir())
    assert "No space left" in caplog.text and "OMNI_RAY_CACHE" in caplog.text


def test_a_cache_that_cannot_be_written_still_serves_what_it_has(shouter):
    shouter.read("old")
    locks = local_only.cache_folder() / "graphs" / "locks"
    shutil.rmtree(locks)
    locks.touch()  # stops even root, as a read-only mount would
    assert (shouter.read("old"), shouter.writes) == ("SOME WEIGHTS", 1)
    assert (shouter.read("new"), shouter.writes) == ("SOME WEIGHTS", 2)


def test_a_server_needs_no_cache_folder_at_all(shouter, tmp_path, monkeypatch):
    monkeypatch.delenv("OMNI_RAY_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(shouter.source / "under a file"))
    abandoned = tmp_path / "temp" / "omni-ray-uncached-abandoned"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    assert shouter.read() == "SOME WEIGHTS"
    (home,) = {Path(local_only.environment()["HOME"]) for _ in range(2)}
    assert (home / "ray_bootstrap_config.yaml").is_file()
    assert list((tmp_path / "temp").iterdir()) == [home]


def test_a_deleted_checkpoint_loses_its_entries_and_the_users_files_stay(shouter, tmp_path):
    shouter.read()
    (gone,) = entries()
    (notes := gone.with_name("my-notes")).mkdir()
    shouter.source.unlink()
    Shouter(tmp_path / "other").read()
    assert notes.exists() and not gone.exists()


def test_the_least_recently_used_go_beyond_the_limit(shouter, tmp_path, monkeypatch):
    monkeypatch.setenv("OMNI_RAY_CACHE_GB", "0.00025")
    large, writes = Shouter(tmp_path / "large", "x" * 100_000), []
    for key in "abacab":
        large.read(key)
        writes.append(large.writes)
        time.sleep(0.02)  # file times are coarse
    assert writes == [1, 2, 2, 3, 3, 4]
    assert len(entries()) == 2


@pytest.mark.parametrize("limit", ["20GB", "-1", "nan"])
def test_a_bad_limit_is_named(shouter, monkeypatch, limit):
    monkeypatch.setenv("OMNI_RAY_CACHE_GB", limit)
    with pytest.raises(ConfigError, match="OMNI_RAY_CACHE_GB must be a number"):
        shouter.read()
