"""Installed outside the checkout. `make test-install` runs these."""

import subprocess
import sys
import venv

import pytest

from tests.e2e.servers import ROOT, free_port, started

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def bin(tmp_path_factory):
    venv.create(folder := tmp_path_factory.mktemp("venv"), with_pip=True)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_serves_the_default_config_and_speaks(bin, tmp_path, source):
    target = f"git+file://{ROOT}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT], check=True)
        (target,) = tmp_path.glob("*.whl")
    subprocess.run([bin / "pip", "uninstall", "-qy", "omni-ray"], check=True)
    subprocess.run([bin / "pip", "install", "-q", target], check=True)
    (tmp_path / "deployments").mkdir()  # a common name in a user's own project
    (tmp_path / "deployments/__init__.py").write_text("raise ImportError('not ours')")
    port = free_port()

    def run(*arguments):
        command = [bin / "omni-ray", *arguments, "--url", f"http://127.0.0.1:{port}"]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    with started([bin / "omni-ray", "serve", f"--port={port}"], port, tmp_path, tmp_path) as server:
        run("speak", "Please close the window before you leave.")
        assert "window" in run("transcribe", "speech.wav")
        assert run("chat", "Hello").strip()
        assert server.http.get("/playground/app.js").status_code == 200
        assert server.interrupt() == []
    command = [bin / "omni-ray", "config", "qwen3-omni", "--layout", "rocm"]
    assert "gpu: rocm" in subprocess.check_output(command, cwd=tmp_path, text=True)
