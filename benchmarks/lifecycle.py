"""How soon the default server answers, recovers and stops: `python -m benchmarks.lifecycle`."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2
import psutil

from benchmarks.server import free_port

POLL_SECONDS = 0.05
DEADLINE_SECONDS = 1800
SPEECH_REQUESTS = 200
SPEECH = {"input": "Please close the window before you leave.", "response_format": "pcm"}


class Probe:
    """Polls `/health`, and keeps the time of its slowest answer."""

    def __init__(self, url: str, server: subprocess.Popen[bytes]) -> None:
        self._server = server
        self._http = httpx2.Client(base_url=url, trust_env=False, timeout=DEADLINE_SECONDS)
        self._slowest = 0.0

    def status(self) -> int | None:
        """None while the port is closed."""
        began = time.monotonic()
        with suppress(httpx2.TransportError):
            status = self._http.get("/health").status_code
            self._slowest = max(self._slowest, time.monotonic() - began)
            return status
        return None

    def seconds_until(self, reached: Callable[[int | None], bool]) -> float:
        began = time.monotonic()
        while not reached(self.status()):
            if self._server.poll() or time.monotonic() - began > DEADLINE_SECONDS:
                sys.exit("the server did not get there")
            time.sleep(POLL_SECONDS)
        return time.monotonic() - began

    @contextmanager
    def slowest(self, during: str) -> Iterator[None]:
        self._slowest = 0
        yield
        _row(f"The slowest `/health` {during}", self._slowest)


def _row(what: str, seconds: float) -> None:
    print(f"| {what} | {seconds:.2f} |", flush=True)


def _kill(launcher: int, title: str) -> None:
    children = psutil.Process(launcher).children(recursive=True)
    victim = next(child for child in children if title in " ".join(child.cmdline()))
    victim.kill()
    victim.wait(DEADLINE_SECONDS)


def _speak_at_once(url: str, probe: Probe) -> None:
    limits = httpx2.Limits(max_connections=SPEECH_REQUESTS)
    with (
        httpx2.Client(trust_env=False, timeout=DEADLINE_SECONDS, limits=limits) as http,
        ThreadPoolExecutor(SPEECH_REQUESTS) as pool,
    ):
        route = f"{url}/v1/audio/speech"
        replies = [pool.submit(http.post, route, json=SPEECH) for _ in range(SPEECH_REQUESTS)]
        probe.seconds_until(lambda _: all(reply.done() for reply in replies))


def main() -> None:
    port = free_port()
    command = [sys.executable, "-c", "from omni_ray.cli import main; main()", "serve"]
    print("| What | Seconds |\n|---|---|")
    with subprocess.Popen([*command, "--port", str(port)], stdout=sys.stderr) as server:
        probe = Probe(url := f"http://127.0.0.1:{port}", server)
        try:
            _row("From the command to the first answer", probe.seconds_until(bool))
            with probe.slowest("while the models load"):
                probe.seconds_until(lambda status: status == 200)
            with probe.slowest(f"during {SPEECH_REQUESTS} simultaneous speech requests"):
                _speak_at_once(url, probe)
            _kill(server.pid, "omni:vocoder")
            with probe.slowest("while a replica is replaced"):
                probe.seconds_until(lambda status: status == 200)
            _kill(server.pid, "ProxyActor")
            _row("From the proxy's death to a 200", probe.seconds_until(lambda it: it == 200))
            server.terminate()
            idle_stop = probe.seconds_until(lambda _: server.poll() is not None)
            _row("From SIGTERM to an idle server's exit", idle_stop)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
