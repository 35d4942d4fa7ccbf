"""Voice agent frameworks against the default models. Run by `make test-clients`."""

import os
import subprocess

import pytest

from tests.e2e.servers import ROOT, serve_run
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


@pytest.mark.parametrize("client", ["pipecat", "livekit", "agents"])
def test_a_spoken_turn_with_an_interruption(server, client):
    command = [ROOT / ".venv-clients/bin/python", "-m", f"tests.clients.with_{client}", server.url]
    # No keys or proxies of the user's, so that nothing can go to a client's cloud.
    env = {"PATH": os.environ["PATH"], **NO_TELEMETRY}
    subprocess.run(command, cwd=ROOT, env=env, check=True, timeout=300)
    until(lambda: server.calls() == 0)
