"""llama.cpp's and whisper.cpp's servers on loopback, from the user's own builds and model files."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2

from benchmarks.server import free_port
from omni_ray.runtime.threads import default_threads

START_SECONDS = 300


@dataclass(frozen=True)
class Peer:
    """A server's program, and the model that it is to serve."""

    program: Path
    model: Path

    @contextmanager
    def serving(self, *flags: object) -> Iterator[str]:
        """Run it on every core, and yield its URL."""
        port = free_port()
        command = [self.program.absolute(), "--model", self.model, "--threads", default_threads()]
        words = [str(word) for word in (*command, "--host", "127.0.0.1", "--port", port, *flags)]
        with (
            tempfile.TemporaryFile("w+") as log,
            subprocess.Popen(words, stdout=log, stderr=log) as process,
        ):
            try:
                if not _becomes_healthy(process, url := f"http://127.0.0.1:{port}"):
                    log.seek(0)
                    sys.exit(f"{self.program} did not start:\n{log.read()[-2000:]}")
                yield url
            finally:
                process.kill()


def llama_flags(slots: int, context: int) -> list[object]:
    """For so many requests at once, each of up to `context` tokens."""
    return ["--offline", "--jinja", "--parallel", slots, "--ctx-size", slots * context]


# OpenAI's route, and the decoding that ours and faster-whisper's have: greedy, with no timestamps.
WHISPER_FLAGS = ["--inference-path", "/v1/audio/transcriptions", "--no-timestamps", "--best-of", 1]


def _becomes_healthy(process: subprocess.Popen[bytes], url: str) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if httpx2.get(f"{url}/health", trust_env=False).is_success:
                return True
        time.sleep(0.2)
    return False
