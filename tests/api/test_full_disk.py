"""A full temporary folder. `tests/cluster/test_lifecycle.py` fills a real one."""

import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from omni_ray.media import recording
from tests.scripted import Stages
from tests.support import inline, serving, sound_file, tone

TRANSCRIBE = "/v1/audio/transcriptions"
SHORT = sound_file(tone(1), 16_000)
REQUESTS = {
    "upload": (TRANSCRIBE, {"files": {"file": sound_file(np.zeros(2**20), 16_000)}}),
    "decoded audio": (TRANSCRIBE, {"files": {"file": SHORT}}),
    "base64": (
        "/v1/chat/completions",
        {"json": {"messages": [{"role": "user", "content": [inline(SHORT)]}]}},
    ),
    "flac": ("/v1/audio/speech", {"json": {"input": "1 2", "response_format": "flac"}}),
}


@pytest.fixture(scope="module")
def server():
    with serving(Stages().pipeline) as server:
        yield server


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux")
@pytest.mark.parametrize(("path", "body"), REQUESTS.values(), ids=REQUESTS)
def test_a_request_names_the_cause_and_works_once_there_is_room(server, path, body):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recording, "IN_MEMORY_BYTES", 10)
        patch.setattr(tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("w+b"))  # noqa: SIM115
        response = server.http.post(path, **body)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (503, "temporary_folder_full")
    assert "TMPDIR" in error["message"]
    assert server.http.post(path, **body).status_code == 200


@pytest.mark.parametrize("lack", [{"f_bavail": 3}, {"f_favail": 0}])
def test_health_names_the_cause_while_it_lasts(server, lack):
    roomy = {"f_bavail": 10**6, "f_frsize": 4096, "f_files": 100, "f_favail": 50}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "statvfs", lambda _: SimpleNamespace(**roomy | lack))
        response = server.http.get("/health")
    assert (response.status_code, response.json()["status"]) == (503, "unavailable")
    assert response.json()["reason"] == "the temporary folder (TMPDIR) is full"
    assert server.http.get("/health").status_code == 200
