"""The launcher's signals and its watch, over sleeping programs that have the names of Ray's."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from time import sleep

import psutil
import pytest

from deployments.launch.supervisor import ECHO_SECONDS, WATCH_SECONDS
from tests.e2e.servers import ROOT, alive
from tests.support import until

LAUNCHER = """
import subprocess, sys
from deployments.launch.supervisor import Supervisor

supervisor = Supervisor()
subprocess.Popen([f"{sys.argv[1]}/gcs_server", "600"])
subprocess.Popen([f"{sys.argv[1]}/raylet", "-c", "sleep 600; true"])  # with a worker below it
supervisor.watch_ray()
print("loading", flush=True)
input()
supervisor.wait_for_sigterm("ready")
print("draining", flush=True)
print(input(), flush=True)
supervisor.exit()
"""


@contextmanager
def launcher(folder, ready=True, ignored=()):
    def dispositions():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN if number in ignored else signal.SIG_DFL)

    for name, program in {"gcs_server": "sleep", "raylet": "bash"}.items():
        (folder / name).symlink_to(shutil.which(program))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    options = {"cwd": ROOT, "text": True, "start_new_session": True, "preexec_fn": dispositions}
    with subprocess.Popen([sys.executable, "-c", LAUNCHER, folder], **pipes, **options) as process:
        try:
            assert process.stdout.readline() == "loading\n"
            until(lambda: len(psutil.Process(process.pid).children(recursive=True)) == 3)
            process.children = psutil.Process(process.pid).children(recursive=True)
            if ready:
                assert exchange(process, "") == "ready"
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def exchange(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def outcome(process):
    return process.wait(60), [child for child in process.children if alive(child)]


def test_sigterm_to_the_group_drains_and_spares_the_children(tmp_path):
    with launcher(tmp_path) as process:
        os.killpg(process.pid, signal.SIGTERM)
        assert process.stdout.readline() == "draining\n"
        assert all(map(alive, process.children))
        assert exchange(process, "finished") == "finished"
        assert outcome(process) == (0, [])


@pytest.mark.parametrize("second", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_ends_the_drain(tmp_path, second):
    with launcher(tmp_path) as process:
        process.terminate()
        assert process.stdout.readline() == "draining\n"
        sleep(2 * ECHO_SECONDS * (second == signal.SIGTERM))
        process.send_signal(second)
        assert outcome(process) == (0, [])


@pytest.mark.parametrize(
    ("number", "ready"), [(signal.SIGINT, True), (signal.SIGHUP, True), (signal.SIGTERM, False)]
)
def test_these_stop_it_without_a_drain(tmp_path, number, ready):
    with launcher(tmp_path, ready) as process:
        process.send_signal(number)
        assert outcome(process) == (0, [])
        assert process.stdout.read() == ""


def test_under_nohup_a_hang_up_is_ignored(tmp_path):
    with launcher(tmp_path, ignored=[signal.SIGHUP]) as process:
        os.killpg(process.pid, signal.SIGHUP)
        process.terminate()
        assert process.stdout.readline() == "draining\n"
        assert exchange(process, "still here") == "still here"


@pytest.mark.parametrize(("program", "named"), [("raylet", "raylet"), ("gcs_server", "GCS")])
def test_the_death_of_ray_is_an_error_and_leaves_no_orphan(tmp_path, program, named):
    with launcher(tmp_path) as process:
        sleep(2 * WATCH_SECONDS)  # for it to see the worker
        next(child for child in process.children if child.name() == program).kill()
        assert outcome(process) == (1, [])
        assert process.stderr.read() == f"omni-ray: Ray's {named} died, so the server has stopped\n"
