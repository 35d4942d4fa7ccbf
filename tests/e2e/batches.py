"""`omni-ray batch` as a process, and a web server for its input that can stall or kill a worker."""

import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil

from tests.e2e.servers import BIN, ROOT, alive, ray_environment

ACTOR_TITLE = "MapWorker"


class InputServer(ThreadingHTTPServer):
    """Calls `on_read` with a recording's name and the worker that asks, before it answers."""

    def __init__(self, folder, workers):
        super().__init__(("127.0.0.1", 0), partial(InputHandler, directory=folder))
        self.url, self.workers = f"http://127.0.0.1:{self.server_port}/", workers
        self.read, self.on_read = [], lambda name, worker: None

    def handle_error(self, request, client_address):
        """A killed worker's connection breaks."""


class InputHandler(SimpleHTTPRequestHandler):
    def do_GET(self):
        for worker in self.server.workers() if self.path.endswith(".wav") else ():
            with suppress(psutil.NoSuchProcess):
                if self.client_address in [it.laddr for it in worker.net_connections()]:
                    self.server.read.append(self.path[1:])
                    self.server.on_read(self.path[1:], worker)
        super().do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def input_server(folder, workers):
    with InputServer(folder, workers) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def actors_among(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found += [process] if ACTOR_TITLE in " ".join(process.cmdline()) else []
    return found


class Batch:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def log(self):
        return self._log.read_text()

    @property
    def processes(self):
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def status(self):
        return self.process.wait(500)

    def interrupt(self):
        """Ctrl-C. Returns the processes that are left."""
        started = self.processes
        self.process.send_signal(signal.SIGINT)
        self.status()
        return list(filter(alive, started))


@contextmanager
def batch_command(folder, *arguments, env=None):
    with (log := folder / "batch.log").open("w") as file:
        process = subprocess.Popen(
            [BIN / "omni-ray", "batch", *map(str, arguments)],
            cwd=ROOT,
            env=(env or ray_environment()) | {"no_proxy": "127.0.0.1"},
            stdout=file,
            stderr=file,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    batch = Batch(process, log)
    try:
        yield batch
    finally:
        if process.poll() is None:
            batch.interrupt()
