"""Start-up time and memory of a config: `python -m benchmarks.start [CONFIG]`.

The first start has an empty graph cache, and the second has what the first left there.
Models are downloaded beforehand. Memory is that of all the server's processes, so Linux only.
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import psutil

from benchmarks.server import free_port
from deployments.launch.layouts import find_config
from deployments.launch.preflight import prepare, read_config
from omni_ray.local_only import cache_folder

SAMPLE_SECONDS = 0.5
SETTLE_SECONDS = 3
DEADLINE_SECONDS = 1800


@dataclass(frozen=True)
class Start:
    seconds: float
    cpu_seconds: float
    peak_gb: float
    steady_gb: float


def measure(config: str) -> Start:
    command = [sys.executable, "-c", "from omni_ray.cli import main; main()", "serve", config]
    began, ready = time.monotonic(), threading.Event()
    with subprocess.Popen([*command, "--port", str(free_port())], stdout=subprocess.PIPE) as server:
        threading.Thread(target=_watch, args=[server.stdout, ready], daemon=True).start()
        try:
            launcher, peak = psutil.Process(server.pid), 0.0
            while not ready.wait(SAMPLE_SECONDS):
                if server.poll() is not None or time.monotonic() - began > DEADLINE_SECONDS:
                    sys.exit("the server did not start")
                peak = max(peak, _total(launcher, _gigabytes))
            seconds, cpu_seconds = time.monotonic() - began, _total(launcher, _cpu_seconds)
            time.sleep(SETTLE_SECONDS)
            steady = _total(launcher, _gigabytes)
        finally:
            server.terminate()
    return Start(seconds, cpu_seconds, max(peak, steady), steady)


def _watch(output: Iterable[bytes], ready: threading.Event) -> None:
    for line in output:
        if line.startswith(b"Ready at"):
            ready.set()


def _total(launcher: psutil.Process, amount: Callable[[psutil.Process], float]) -> float:
    total = 0.0
    for process in (launcher, *launcher.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += amount(process)
    return total


def _gigabytes(process: psutil.Process) -> float:
    return process.memory_full_info().pss / 1e9  # shared pages count once


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", nargs="?", default="omni", help="as for `omni-ray serve`")
    config = parser.parse_args().config
    prepare(read_config(find_config(config), {"port": free_port()}))
    cache_folder().mkdir(parents=True, exist_ok=True)
    # On the cache's own disk: the temporary folder may be in memory.
    with TemporaryDirectory(dir=cache_folder()) as empty:
        os.environ["OMNI_RAY_CACHE"] = empty
        starts = {name: measure(config) for name in ("first", "second")}
    print("| Start | Seconds | CPU seconds | Peak GB | Steady GB |\n|---|---|---|---|---|")
    for name, it in starts.items():
        times = f"{it.seconds:.1f} | {it.cpu_seconds:.1f}"
        print(f"| {name} | {times} | {it.peak_gb:.2f} | {it.steady_gb:.2f} |")


if __name__ == "__main__":
    main()
