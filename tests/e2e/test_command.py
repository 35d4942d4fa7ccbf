"""`omni-ray serve`, on a config without `tts`."""

import subprocess

import openai
import pytest

from tests.e2e.servers import BIN, started, write_config
from tests.support import LLM, linked_copy, sound_file

TINY = "openai/whisper-tiny"


@pytest.mark.extended
def test_without_tts_it_starts_refuses_speech_and_leaves_nothing_behind(tmp_path):
    path, port = write_config(tmp_path, args={"asr": TINY, "llm": LLM})
    command = [BIN / "omni-ray", "serve", path]
    with started(command, port, tmp_path, tmp_path, "b", OMNI_RAY_API_KEYS="a, b") as server:
        assert server.http.get("/health").json()["stages"].keys() == {"encoder", "thinker"}
        assert "Paris" in server.ask("What is the capital of France?").choices[0].message.content
        assert server.hear(sound_file([0.0] * 100, 16_000)).text == ""
        for speak in (lambda: server.say("Hi"), lambda: server.ask("Hi", modalities=["audio"])):
            with pytest.raises(openai.BadRequestError, match="its config has no `tts` model"):
                speak()
        assert server.http.get("/v1/models").status_code == 401
        assert server.http.get("/metrics").status_code == 401
        assert server.open_addresses() == {"127.0.0.1"}
        assert not server.processes("dashboard.py") + server.processes("_private/monitor.py")
        for process in server.processes():
            assert not [it.path for it in process.memory_maps() if "pandas" in it.path], process
        odd = server.http.get("/v1/models", headers={"x-request-id": "café 1".encode("latin-1")})
        assert (odd.status_code, odd.headers["x-request-id"]) == (401, "caf%E9%201")
        assert server.interrupt() == []
        assert server.process.returncode == 0
        assert "Traceback" not in server.log and "Warning" not in server.log


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"ars": TINY}, "args.ars: unknown key"),
        # Only a replica finds this, so it takes a whole start.
        pytest.param(
            {"asr": "model"}, "model.safetensors of 'model' is damaged", marks=pytest.mark.extended
        ),
    ],
)
def test_what_cannot_be_served_gives_one_message(tmp_path, args, message):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "deployments.py").write_text("raise ImportError('not ours')")
    linked_copy(TINY, folder, without=["model.safetensors"])
    (folder / "model.safetensors").write_text("half a download")
    path, _ = write_config(tmp_path, args=args)
    command = [BIN / "omni-ray", "serve", path]
    result = subprocess.run(command, cwd=tmp_path, text=True, capture_output=True, timeout=300)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith(f"omni-ray: {message}")
    assert "Traceback" not in result.stdout + result.stderr
