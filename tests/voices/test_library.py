"""A store that hangs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from fsspec.implementations.local import LocalFileSystem

from omni_ray.errors import StoreFailed
from omni_ray.voices.library import MAX_QUEUED, THREADS, VoiceLibrary
from omni_ray.voices.store import VoiceStore
from tests.support import serving, until
from tests.voices.support import Client, cloner


class Disk:
    """Local files, whose every operation waits until the disk recovers."""

    def __init__(self, monkeypatch):
        self.calls, self.recovered = [], threading.Event()
        monkeypatch.setattr(LocalFileSystem, "invalidate_cache", self._hang)

    def _hang(self):
        self.calls.append(threading.current_thread())
        self.recovered.wait(120)


@pytest.fixture
def disk(monkeypatch):
    yield (disk := Disk(monkeypatch))
    disk.recovered.set()


def test_each_route_gives_a_503_that_names_the_deadline(disk, tmp_path):
    limits = {"store_seconds": 0.05}
    with serving(cloner().pipeline, voice_store=str(tmp_path), limits=limits) as server:
        client = Client(server)
        for reply in (client.speak("a"), client.listing(), client.upload("a"), client.delete("a")):
            assert reply.status_code == 503
            assert reply.json()["error"]["code"] == "voice_store_failed"
            assert "within 0.05 s (limits.store_seconds)" in reply.text


def test_a_models_own_voice_is_spoken_as_mp3_while_the_store_hangs(disk, tmp_path):
    pipeline, limits = cloner("own").pipeline, {"store_seconds": 120}
    with (
        serving(pipeline, voice_store=str(tmp_path), limits=limits) as server,
        ThreadPoolExecutor(THREADS) as pool,
    ):
        client = Client(server)
        waiting = [pool.submit(client.speak, "Anna") for _ in range(THREADS)]
        until(lambda: len(disk.calls) == THREADS)
        for voice in ("own", ""):
            assert client.speak(voice, response_format="mp3").content
        assert not any(call.done() for call in waiting)
        disk.recovered.set()
        assert {call.result().status_code for call in waiting} == {400}


async def test_the_queue_is_bounded_and_calls_that_timed_out_are_dropped(disk, tmp_path):
    library = VoiceLibrary(store := VoiceStore(str(tmp_path), timeout=0.01))
    while len(disk.calls) < THREADS:
        with pytest.raises(StoreFailed, match="did not answer"):
            await library.count(None)
    calls = [library.count(None) for _ in range(MAX_QUEUED + 1)]
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert "did not answer" in errors[0].message and "calls are waiting" in errors[-1].message
    with pytest.raises(StoreFailed, match="calls are waiting"):
        await library.count(None)
    disk.recovered.set()
    store.timeout = 120

    def has_room():
        with suppress(StoreFailed):
            return asyncio.run(library.count(None)) == 0

    await asyncio.to_thread(until, has_room)
    assert len(disk.calls) == THREADS + 1
