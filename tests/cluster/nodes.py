"""A real Ray cluster on loopback, with token auth. Each node is a process tree of its own."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import psutil
import yaml

from omni_ray.config import merge_patch
from omni_ray.stages import STAGES
from tests.e2e.servers import BIN, FAILED_START, ROOT, alive, free_port, ray_environment
from tests.support import Server, until

PROBE = "tests.e2e.probe:build"


@dataclass
class Node:
    process: subprocess.Popen
    labels: dict
    gpus: int
    log: Path

    @property
    def processes(self):
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.process.pid)
            return [root, *root.children(recursive=True)]
        return []

    def signal(self, number):
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill(self):
        self.signal(signal.SIGSTOP)  # first, so that no part of it can report the end of another
        self.signal(signal.SIGKILL)
        self.process.wait()


class Cluster(Server):
    def __init__(self, folder, **env):
        self.port, self._gcs_port = free_port(), free_port()
        super().__init__(f"http://127.0.0.1:{self.port}")
        self.folder, self.nodes, self._commands = folder, [], []
        self.address = f"127.0.0.1:{self._gcs_port}"
        # Not under `folder`, which is too long for a socket's path.
        self.temporary = tempfile.mkdtemp(prefix="ray", dir=os.environ.get("RAY_TMPDIR"))
        self.env = ray_environment() | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "PYTHONPATH": str(ROOT),
            "PROBE_FOLDER": str(folder),
            **env,
        }

    def start(self, head=False, gpus=0, env=None, **labels):
        options = {"num_cpus": 4, "num_gpus": gpus, "object_store_memory": 2 * 10**8}
        options["node_ip_address"] = "127.0.0.1"
        if head:
            options |= {"port": self._gcs_port, "temp_dir": self.temporary}
            options |= {"include_dashboard": False, "ray_client_server_port": free_port()}
            options |= {
                "min_worker_port": 0,
                "max_worker_port": 0,
                "dashboard_agent_listen_port": 0,
            }
            options["labels"] = ",".join(map("=".join, labels.items()))
            flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
            command = [BIN / "ray", "start", "--head", "--block", *flags]
        else:
            options |= {"gcs_address": self.address, "labels": labels}
            for kind in ("plasma_store", "raylet"):  # nodes that start together would pick one name
                options[f"{kind}_socket_name"] = f"{self.temporary}/{kind}{len(self._commands)}"
            command = [sys.executable, "-m", "tests.cluster.join", json.dumps(options)]
        process, log = self._spawn(command, env or {})
        self.nodes.append(node := Node(process, labels, gpus, log))
        return node

    def joined(self):
        for node in self.nodes:
            until(lambda node=node: self._says(node.process, node.log, "will now block"), 300)

    def remove(self, node):
        self.nodes.remove(node)
        node.kill()

    def node_of(self, pid):
        return next(node for node in self.nodes if pid in [p.pid for p in node.processes])

    def deploy(self, config="omni", layout="nodes", wait=True, every_stage=None, **changes):
        """A shipped config and layout, with `changes` on top. Returns the command's log."""
        serve = {
            "proxy_location": "HeadOnly",
            "http_options": {"host": "127.0.0.1", "port": self.port},
        }
        own = {"extends": layout, "serve": serve, "application": {"import_path": PROBE}}
        own["stages"] = dict.fromkeys(STAGES, every_stage or {})
        (path := self.folder / "layout.yaml").write_text(yaml.safe_dump(merge_patch(own, changes)))
        command = [BIN / "omni-ray", "serve", config, "--layout", path, "--address", self.address]
        self._deploying = _, log = self._spawn(command, {})
        if wait:
            self.deployed()
        return log

    def deployed(self):
        process, log = self._deploying
        assert process.wait(500) == 0, log.read_text()
        assert "Ready at" in log.read_text() and not FAILED_START.search(log.read_text())

    def health(self):
        with suppress(httpx2.TransportError, ValueError):
            return self.http.get("/health").json().get("stages", {})
        return {}

    def replicas(self):
        return {stage: report.get("replicas", 0) for stage, report in self.health().items()}

    def has(self, **counts):
        # Each gateway has its own view.
        until(lambda: all(counts.items() <= self.replicas().items() for _ in range(4)), 300)

    def pids(self, stage):
        found = (p for node in self.nodes for p in node.processes)
        return [p.pid for p in found if alive(p) and f"ServeReplica:omni:{stage}" in _title(p)]

    def kill_replica(self, stage, choose=min):
        os.kill(choose(self.pids(stage)), signal.SIGKILL)

    def ask_ray(self, expression):
        script = f"import json, ray; from ray import serve; ray.init('{self.address}'); "
        script += f"print('\\n', json.dumps({expression}))"
        output = subprocess.check_output(
            [sys.executable, "-c", script], env=self.env, stderr=subprocess.DEVNULL
        )
        return json.loads(next(line for line in output.splitlines() if line.startswith(b" ")))

    def log(self, pattern="serve/replica_*gateway*"):
        return "".join(
            p.read_text() for p in Path(self.temporary).glob(f"session_latest/logs/{pattern}")
        )

    def stop(self):
        for process, log in reversed(self._commands):
            Node(process, {}, 0, log).kill()

    def _spawn(self, command, env):
        log = self.folder / f"command-{len(self._commands)}.log"
        with log.open("w") as file:
            options = {"stdout": file, "stderr": file, "start_new_session": True}
            process = subprocess.Popen(command, cwd=ROOT, env=self.env | env, **options)
        self._commands.append((process, log))
        return process, log

    @staticmethod
    def _says(process, log, text):
        assert process.poll() is None, log.read_text()
        return text in log.read_text()


def _title(process):
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


@contextmanager
def cluster(folder, *stages, head=None, **env):
    """The head holds the gateways, unless it is given other labels. Then a node for each name."""
    made = Cluster(folder, **env)
    try:
        made.start(head=True, **{"stage": "gateway"} if head is None else head)
        made.joined()
        for stage in stages:
            made.start(stage=stage)
        made.joined()
        yield made
    finally:
        made.stop()
        if not os.environ.get("KEEP_RAY_LOGS"):
            shutil.rmtree(made.temporary, ignore_errors=True)
