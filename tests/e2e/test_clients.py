"""The docs' clients and scripted callers, on the default models. Run by `make test-clients`."""

import json
import os
import subprocess

import psutil
import pytest

from omni_ray.cli import main
from tests.clients.table import SCRIPTS
from tests.e2e.servers import ROOT, serve_run
from tests.e2e.webrtc_page import check_a_browsers_call
from tests.support import ASR, LLM, TTS, until

pytestmark = pytest.mark.slow
NO_TELEMETRY = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # Realtime has no seed, and under about one seed in twelve Whisper mishears Piper. Without
    # noise, every seed gives the same audio, so a transcript can be compared exactly.
    args = {"asr": ASR, "llm": LLM, "tts": {"model": TTS, "noise_scale": 0, "noise_w": 0}}
    with serve_run(tmp_path_factory.mktemp("clients"), args=args) as server:
        yield server


@pytest.fixture
def encoder(server):
    """The ASR encoder's process, which a client's script suspends for a moment."""
    children = psutil.Process(server.process.pid).children(recursive=True)
    (process,) = (p for p in children if "ServeReplica:omni:encoder" in " ".join(p.cmdline()))
    yield process
    process.resume()


@pytest.mark.parametrize("client", list(dict.fromkeys(filter(None, SCRIPTS.values()))))
def test_a_client_in_the_docs_table(server, encoder, client):
    command = [ROOT / ".venv-clients/bin/python", "-m", f"tests.clients.with_{client}"]
    # No keys or proxies of the user's, so that nothing can go to a client's cloud.
    env = {"PATH": os.environ["PATH"], **NO_TELEMETRY}
    arguments = [server.url, str(encoder.pid)]
    subprocess.run([*command, *arguments], cwd=ROOT, env=env, check=True, timeout=300)
    until(lambda: server.calls() == 0)


def test_a_browsers_call_over_webrtc(server, tmp_path):
    check_a_browsers_call(server, tmp_path)
    until(lambda: server.calls() == 0)


def test_the_benchs_callers_on_a_phone_line(server, tmp_path, capsys):
    options = ["--tasks", "realtime", "--concurrency", "1", "--requests", "1", "--trials", "1"]
    options += ["--audio-format", "pcmu", "--behaviours", "pause", "noise", "interruption"]
    main(["bench", "--url", server.url, "--output", str(tmp_path), *options])
    results = json.loads((tmp_path / "results.json").read_text())
    assert [caller["scored"] for caller in results["callers"]] == [1, 1, 1]
    faults = ("false_turn_ends", "false_interruptions_lost", "missed_interruptions")
    assert [results["totals"][fault]["count"] for fault in faults] == [0, 0, 0]
    assert (tmp_path / "results.md").read_text() == capsys.readouterr().out
