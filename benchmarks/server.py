"""A config's server, started for one benchmark."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import psutil
import yaml
from openai import OpenAI

from deployments.launch.layouts import find_config
from omni_ray.config import Args

SAMPLE_SECONDS = 0.1
AFTERMATH_SECONDS = 1  # a request's KV cache moves to the prefix cache after its reply


def default_args(config: str = "omni") -> Args:
    tree = yaml.safe_load(Path(find_config(config)).read_bytes())
    return Args.model_validate(tree["applications"][0]["args"])


@dataclass(frozen=True)
class Server:
    """A running server, and an OpenAI client for it."""

    client: OpenAI
    process: psutil.Process

    def gigabytes(self) -> float:
        """Memory of all its processes, Ray's too. Shared pages count once (PSS), so Linux only."""
        total = 0
        for process in (self.process, *self.process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total / 1e9

    @contextmanager
    def memory_growth(self, results: list[float]) -> Iterator[None]:
        """Append the GB by which its resident memory peaks above where it began."""
        processes, over = [self.process, *self.process.children(recursive=True)], threading.Event()

        def resident() -> float:
            return sum(it.memory_info().rss for it in processes if it.is_running()) / 1e9

        def watch() -> None:
            while not over.wait(SAMPLE_SECONDS):
                samples.append(resident())

        samples = [resident()]
        (watcher := threading.Thread(target=watch)).start()
        try:
            yield
            time.sleep(AFTERMATH_SECONDS)
        finally:
            over.set()
            watcher.join()
        results.append(max(*samples, resident()) - samples[0])


PORTS = cycle(range(20_000 + os.getpid() % 100 * 100, 32_000))


def free_port() -> int:
    """A port below the ephemeral range, from which Ray could take one as it starts."""
    while True:
        port = next(PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


@contextmanager
def default_server(ray: bool = True, config: str = "omni", **args: Any) -> Iterator[Server]:
    """Start a server. Without Ray, it takes other `args` in place of the config's."""
    port = str(free_port())
    served = ["-c", "from omni_ray.cli import main; main()", "serve", config, "--port"]
    whole = ["-m", "benchmarks.one_process", config, json.dumps(args)]
    command = [sys.executable, *(served if ray else whole), port]
    output, merged = subprocess.PIPE, subprocess.STDOUT
    with subprocess.Popen(command, stdout=output, stderr=merged, text=True) as process:
        try:
            assert process.stdout
            for line in process.stdout:
                print(line, end="", file=sys.stderr)
                if line.startswith("Ready at"):
                    break
            else:
                sys.exit("the server did not start")
            threading.Thread(target=process.stdout.read, daemon=True).start()
            client = OpenAI(base_url=line.split()[-1], api_key="none", max_retries=0, timeout=3600)
            yield Server(client, psutil.Process(process.pid))
        finally:
            process.terminate()
