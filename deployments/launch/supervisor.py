"""The launcher's signals, its watch over Ray's processes, and its one way to exit."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

VITAL = {"raylet": "raylet", "gcs_server": "GCS"}  # by process name
WATCH_SECONDS = 1
# `timeout`, for one, signals its child and then the child's group. That is one SIGTERM.
ECHO_SECONDS = 0.5
KILL_SECONDS = 5
STDOUT, STDERR = 1, 2


class Supervisor:
    """Create it before any other thread, since threads and children inherit its signal mask.

    The signals are blocked everywhere, and one thread takes them with `sigwait`. So Ray's own
    handlers never run, and Ray's processes outlive a signal to the whole process group or cgroup.
    A blocked signal also reaches PID 1, which is never sent one that it has no handler for.
    """

    def __init__(self, title: str = "server", interrupted_status: int = 0) -> None:
        self.on_interrupt: Callable[[], None] = lambda: None  # runs before a signal's exit
        self._title, self._interrupted_status = title, interrupted_status
        self._started: set[psutil.Process] = set()
        self._can_drain = False
        self._terminated = threading.Event()
        self._exiting = threading.Lock()
        # `nohup` and a shell's background jobs ask for a signal to be ignored.
        quick = {n for n in (signal.SIGINT, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN}
        self._signals = {signal.SIGTERM, *quick}
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
        threading.Thread(target=self._take_signals, daemon=True).start()

    def watch_ray(self) -> None:
        """From now on, exit with an error if the raylet or the GCS that this process began dies."""
        threading.Thread(target=self._watch, daemon=True).start()

    def wait_for_sigterm(self, ready_message: str) -> None:
        """Say that the server is ready, and return at SIGTERM. Any earlier, that exits at once."""
        self._can_drain = True
        print(ready_message, flush=True)
        self._terminated.wait()

    def exit(self, error: str | None = None, status: int = 0) -> NoReturn:
        """Kill every process that this one started, and exit: with status 1 if there is an error.

        Any thread may call this. `ray.shutdown` would wait for a GCS that has died, and leave a
        replica that is busy loading.
        """
        self._exiting.acquire()  # for good: a second caller waits here for the end
        try:
            terminal = os.dup(STDERR)
            for stream in (STDOUT, STDERR):  # Ray's threads would report each process that we end
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            started = self._descendants()
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            _wait_until_gone(started)
            if error:
                os.write(terminal, f"{error}\n".encode(errors="backslashreplace"))
        finally:
            os._exit(1 if error else status)

    def _take_signals(self) -> None:
        if signal.sigwait(self._signals) == signal.SIGTERM and self._can_drain:
            self._terminated.set()
            echo_ends = time.monotonic() + ECHO_SECONDS
            while signal.sigwait(self._signals) == signal.SIGTERM and time.monotonic() < echo_ends:
                pass
        try:
            self.on_interrupt()
        finally:
            self.exit(status=self._interrupted_status)

    def _watch(self) -> None:
        while True:
            self._started = self._descendants()
            running = set()
            for process in self._started:
                with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                    if process.status() != psutil.STATUS_ZOMBIE:
                        running.add(process.name())
                    elif process.ppid() == os.getpid():
                        process.wait(0)  # as PID 1, this process also inherits every orphan
            if dead := [title for name, title in VITAL.items() if name not in running]:
                died = f"Ray's {' and '.join(dead)} died"
                self.exit(f"omni-ray: {died}, so the {self._title} has stopped")
            time.sleep(WATCH_SECONDS)

    def _descendants(self) -> set[psutil.Process]:
        """With those seen earlier, as a dead raylet's workers are no longer below this process."""
        earlier = {process for process in self._started if process.is_running()}
        return earlier | set(psutil.Process().children(recursive=True))


def _wait_until_gone(processes: set[psutil.Process]) -> None:
    """Until their ports are closed. `psutil.wait_procs` would also wait for init to reap them."""
    deadline = time.monotonic() + KILL_SECONDS
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                if time.monotonic() > deadline:
                    return
                time.sleep(0.01)
