"""`omni-ray batch` on a cluster whose workers and nodes die."""

import threading
from contextlib import contextmanager

import pytest

from tests.archive.support import jsonl, write_tree
from tests.cluster.nodes import cluster
from tests.e2e.batches import actors_among, batch_command, input_server
from tests.e2e.servers import write_config
from tests.support import ASR, SENTENCES, linked_copy, until

pytestmark = pytest.mark.slow
FILES = 40
WHOLE_NODES = ("--cpus", 4, "--concurrency", 2)


@pytest.fixture(scope="module")
def expected(api):
    clips = [api.say(sentence) for sentence in SENTENCES]
    texts = [api.hear(clip, response_format="verbose_json").text for clip in clips]
    return {f"{n:02}.wav": (clips[n % 8], texts[n % 8]) for n in range(FILES)}


@contextmanager
def two_nodes(folder, expected):
    source = write_tree(folder / "in", {name: clip for name, (clip, _) in expected.items()})
    with cluster(folder, "worker") as made:

        def workers():
            return actors_among(process for node in made.nodes for process in node.processes)

        def start(config=None):
            config = config or write_config(folder, args={"asr": {"model": ASR, "threads": 1}})[0]
            arguments = (config, server.url, folder / "out", "--address", made.address)
            return batch_command(folder, *arguments, *WHOLE_NODES, env=made.env)

        with input_server(source, workers) as server:
            yield made, server, start


def texts(folder):
    return [(row["path"], row["text"]) for row in jsonl(folder / "out/results.jsonl")]


def all_of(expected):
    return [(name, text) for name, (_, text) in expected.items()]


def test_a_killed_worker_is_replaced_and_costs_no_row(tmp_path, expected):
    seen, killed, once = set(), [], threading.Lock()

    def on_read(name, worker):
        seen.add(worker.pid)
        until(lambda: len(seen) >= 2, 250)  # or the first to load could do them all
        if len(server.read) > 8 and once.acquire(blocking=False):
            killed.append(name)
            worker.kill()
        if killed:
            until(lambda: len(seen) > 2, 250)  # so the survivor cannot finish the batch alone

    with two_nodes(tmp_path, expected) as (_, server, start):
        server.on_read = on_read
        with start() as batch:
            assert batch.status() == 0, batch.log
    assert "on 2 workers" in batch.log and "again, after a worker died" in batch.log
    assert texts(tmp_path) == all_of(expected)


def test_a_node_that_never_comes_back_costs_no_row(tmp_path, expected):
    with two_nodes(tmp_path, expected) as (made, server, start):
        doomed, gone = made.nodes[1], threading.Event()

        def on_read(name, worker):
            if worker.pid in [process.pid for process in doomed.processes]:
                doomed.kill()
                gone.set()
            gone.wait(300)

        server.on_read = on_read
        with start() as batch:
            assert batch.status() == 0, batch.log
    assert "again, after a worker died" in batch.log and texts(tmp_path) == all_of(expected)


def test_a_file_that_kills_every_worker_takes_no_other_with_it(tmp_path, expected):
    with two_nodes(tmp_path, expected) as (_, server, start):
        server.on_read = lambda name, worker: name == "07.wav" and worker.kill()
        with start() as batch:
            assert batch.status() == 1, batch.log
    assert "07.wav: each worker that tried it died" in batch.log
    assert texts(tmp_path) == all_of(expected | {"07.wav": (None, None)})


def test_a_killed_driver_resumes_and_a_model_that_cannot_load_is_explained(tmp_path, expected):
    journal, killed = tmp_path / "out/results.jsonl.journal", threading.Event()

    def saved():
        return {row["path"] for part in journal.glob("*.jsonl") for row in jsonl(part)}

    with two_nodes(tmp_path, expected) as (_, server, start):
        (broken := tmp_path / "broken").mkdir()
        linked_copy(ASR, broken, without=["model.safetensors"])
        (broken / "model.safetensors").write_bytes(b"cut")
        with start(write_config(tmp_path, args={"asr": str(broken)})[0]) as batch:
            assert batch.status() == 1
        assert "model.safetensors" in batch.log.splitlines()[-1] and "Traceback" not in batch.log

        server.on_read = lambda name, _: name >= "20" and killed.wait(500)
        with start() as batch:
            until(lambda: len(saved()) >= 10, 500)
            batch.process.kill()
            batch.status()
        killed.set()
        until(lambda: not server.workers())
        done = saved()
        server.read.clear()
        with start() as batch:
            assert batch.status() == 0, batch.log
    assert set(server.read) == set(expected) - done and texts(tmp_path) == all_of(expected)
