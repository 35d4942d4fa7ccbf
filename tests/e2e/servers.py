"""Real servers, started as users start them, and kept to loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
import yaml

from benchmarks.server import free_port as unbound_port
from omni_ray import local_only
from tests.support import Server, until

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
FAILED_START = re.compile("DEPLOY_FAILED|Deploying app .* failed|Failed to update the deployments")
RAY_SETTINGS = {
    # A worker that Ray starts ahead lacks the application's environment, and is never used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # At Ray's default of 15, the tests that run beside a server could starve its replicas.
    "RAY_worker_niceness": "0",
    # At its default of 5 s, Serve kills a proxy that is slow to start beside other tests.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
    # At its default pace, an idle server's housekeeping takes a third of a core.
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.3",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "1000",
    "RAY_raylet_report_resources_period_milliseconds": "300",
    "RAY_task_events_report_interval_ms": "0",
}
START_SECONDS = 540  # for a server, or a killed replica, while other tests fill the cores
_port_claims = []


def free_port():
    """A TCP port that no other test process will choose, though a server binds it much later.

    This process claims it by holding the UDP port of the same number.
    """
    claim = socket.socket(type=socket.SOCK_DGRAM)
    _port_claims.append(claim)
    while True:
        port = unbound_port()
        with suppress(OSError):
            claim.bind(("127.0.0.1", port))
            return port


def ray_environment():
    return local_only.environment() | RAY_SETTINGS


def write_config(folder, config="omni", **changes):
    """A shipped config on a free port and no GPU, with these keys of its application replaced."""
    config = yaml.safe_load((ROOT / f"configs/{config}.yaml").read_text())
    config["http_options"]["port"] = port = free_port()
    for deployment in config["applications"][0].get("deployments", ()):
        deployment["ray_actor_options"].pop("num_gpus", None)
    config["applications"][0] |= changes
    args = config["applications"][0].get("args", {})
    limits = {"stage_seconds": START_SECONDS} | args.get("limits", {})
    config["applications"][0]["args"] = args | {"limits": limits}
    (path := folder / "config.yaml").write_text(yaml.safe_dump(config))
    return path, port


class Running(Server):
    def __init__(self, process, port, log, key):
        super().__init__(f"http://127.0.0.1:{port}", key)
        self.process = process
        self._log = log

    @property
    def log(self):
        return self._log.read_text()

    def healthy(self):
        assert self.process.poll() is None, self.log
        assert not FAILED_START.search(self.log), self.log
        with suppress(httpx2.TransportError):
            return self.http.get("/health").status_code == 200

    def calls(self):
        return sum(stage["calls"] for stage in self.http.get("/health").json()["stages"].values())

    def raw_post(self, path, body):
        """A socket on which the request has been sent, and nothing read."""
        data = json.dumps(body).encode()
        head = f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n"
        connection = socket.create_connection(("127.0.0.1", self.http.base_url.port))
        connection.sendall(f"{head}content-length: {len(data)}\r\n\r\n".encode() + data)
        return connection

    def processes(self, title=""):
        """Those that the command has started, with this in their command line."""
        found = []
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] if title in " ".join(process.cmdline()) else []
        return found

    def open_addresses(self):
        """The hosts that its own processes listen on."""
        return {
            connection.laddr.ip.removeprefix("::ffff:")
            for process in [psutil.Process(self.process.pid), *self.processes()]
            if alive(process)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }

    def interrupt(self):
        """Ctrl-C. Returns the processes that are left."""
        started = self.processes()
        os.killpg(self.process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(60)
        return [process for process in started if alive(process)]


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@contextmanager
def started(command, port, folder, cwd=ROOT, key="unused", wait=True, **env):
    log = folder / "server.log"
    with log.open("w") as file:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=ray_environment() | env,
            stdout=file,
            stderr=file,
            start_new_session=True,
            # A shell's background job ignores Ctrl-C, and so would its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    server = Running(process, port, log, key)
    try:
        if wait:
            until(server.healthy, START_SECONDS)
        yield server
    finally:
        if process.poll() is None:
            for left in [*server.interrupt(), process]:
                with suppress(psutil.NoSuchProcess):
                    left.kill()


def serve_run(folder, env=None, **changes):
    path, port = write_config(folder, **changes)
    return started([BIN / "serve", "run", "--address=local", path], port, folder, **env or {})
