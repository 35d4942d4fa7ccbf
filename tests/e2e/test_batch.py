"""`omni-ray batch` on a Ray of its own. tests/cluster/test_batch.py has the failures."""

import threading

import pyarrow.parquet as pq
import pytest

from tests.archive.support import jsonl, tree, write_tree
from tests.e2e.batches import actors_among, batch_command, input_server
from tests.support import SENTENCES, until, wer

pytestmark = pytest.mark.ray


def test_a_folder_becomes_rows_and_a_bad_file_is_named(api, tmp_path):
    files = {f"{n}.wav": api.say(SENTENCES[n]) for n in range(3)} | {"bad.wav": b"?"}
    source, output = write_tree(tmp_path / "in", files), tmp_path / "out/calls.parquet"
    with batch_command(tmp_path, "omni", source, output, "--workers", 1) as batch:
        assert batch.status() == 1, batch.log
    *good, bad = pq.read_table(output).to_pylist()
    assert wer(" ".join(SENTENCES[:3]), " ".join(row["text"] for row in good)) < 0.1
    assert (bad["path"], bad["text"]) == ("bad.wav", None)
    assert set(tree(output.parent)) == {"calls.parquet"}
    # Nothing of Ray's own reaches the terminal.
    started, failed, ended = (line for line in batch.log.splitlines() if "/4 files" not in line)
    assert started.startswith("4 to transcribe") and ended.startswith("3 done")
    assert failed == f"{source}/bad.wav: {bad['error']}"


@pytest.mark.extended
def test_ctrl_c_ends_ray_and_the_next_run_does_only_the_rest(api, tmp_path):
    source = write_tree(tmp_path / "in", {f"{n}.wav": api.say(SENTENCES[n]) for n in range(4)})
    output, stopped = tmp_path / "calls.jsonl", threading.Event()
    with input_server(source, lambda: actors_among(batch.processes)) as server:
        server.on_read = lambda name, _: name == "3.wav" and stopped.wait(500)
        with batch_command(tmp_path, "omni", server.url, output, "--workers", 1) as batch:
            journal = tmp_path / "calls.jsonl.journal"
            until(lambda: sum(len(jsonl(part)) for part in journal.glob("*.jsonl")) == 3, 500)
            assert batch.interrupt() == [] and batch.status() == 130
        assert "3 done in" in batch.log and "1 left" in batch.log
        stopped.set()
        server.read.clear()
        with batch_command(tmp_path, "omni", server.url, output) as batch:
            assert batch.status() == 0, batch.log
    assert set(server.read) == {"3.wav"} and not journal.exists()
    assert wer(" ".join(SENTENCES[:4]), " ".join(row["text"] for row in jsonl(output))) < 0.1
