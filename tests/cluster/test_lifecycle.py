"""How `omni-ray serve` starts and stops, with scripted models on a Ray of its own."""

import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
import pytest
from websockets.exceptions import ConnectionClosedOK

from deployments.launch.early_listener import listen
from tests.api.realtime.caller import calling
from tests.cluster.pretend import GATED
from tests.e2e.servers import BIN, ROOT, START_SECONDS, alive, started, write_config
from tests.support import ASR, events, sound_file, tone, until

pytestmark = pytest.mark.slow
SPEECH = "/v1/audio/speech"
LONG = {"response_format": "pcm", "sample_rate": 48_000}  # 9.6 kB for each number
HELD = f"1 {GATED} 2"
UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


@contextmanager
def launched(folder, prefix=(), wait=True, env=None, **limits):
    args = {"asr": ASR, "limits": limits}
    path, port = write_config(folder, import_path="tests.cluster.pretend:build", args=args)
    command = [*prefix, BIN / "omni-ray", "serve", path]
    env = {"PROBE_FOLDER": str(folder), "PYTHONPATH": str(ROOT), **(env or {})}
    with started(command, port, folder, wait=wait, **env) as server:
        server.folder, server.port = folder, port
        if wait:
            until(lambda: "Ready at" in server.log)
        yield server


def health(server):
    with suppress(httpx2.TransportError):
        return server.http.get("/health").json()
    return {}


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


def hold(server):
    """From here on, the vocoder stops at `GATED`. Returns a count of the streams that it holds."""
    (server.folder / "gate").touch()
    (log := server.folder / "gated.log").write_text("")
    return lambda: len(log.read_text().split())


def ends_cleanly(server, processes, status=0):
    assert server.process.wait(120) == status, server.log
    assert [process for process in processes if alive(process)] == []
    listen("127.0.0.1", server.port).close()  # as a restart would


def on_tmpfs(folder, size):
    """A command's prefix, with which only that command sees a small file system there."""
    return [*UNSHARE, "sh", "-c", f'mount -t tmpfs -o size={size} tmpfs {folder} && exec "$@"', "-"]


def needs_namespaces(*flags):
    if not shutil.which("unshare") or subprocess.call([*UNSHARE, *flags, "true"]):
        pytest.skip("this machine gives no user namespaces")


def goes_away(caller):
    assert caller.until("error")["error"]["code"] == "shutting_down"
    with pytest.raises(ConnectionClosedOK) as closed:
        caller.sdk.recv_bytes()
    assert closed.value.rcvd.code == 1001


@pytest.fixture(scope="module")
def starting(tmp_path_factory):
    """A server whose talker loads until it is told to finish, with 64 MB of TMPDIR."""
    needs_namespaces()
    folder = tmp_path_factory.mktemp("lifecycle")
    (folder / "slow-talker").touch()
    with tempfile.TemporaryDirectory() as small:  # `folder` is too long for Ray's sockets
        prefix, env = on_tmpfs(small, "64m"), {"TMPDIR": small, "RAY_TMPDIR": small}
        with launched(folder, prefix, False, env, drain_seconds=600, client_seconds=20) as server:
            server.temporary = Path(f"/proc/{server.process.pid}/root{small}")
            yield server


@pytest.fixture
def server(starting):
    """The same server, ready. The last test that uses it stops it."""
    (starting.folder / "slow-talker").unlink(missing_ok=True)
    until(lambda: "Ready at" in starting.log and starting.healthy(), START_SECONDS)
    return starting


def test_health_says_what_is_loading_from_before_ray_starts(starting):
    reasons = [until(lambda: health(starting))["reason"]]

    def only_the_talker_is_left():
        # From its first answer on, the port is never closed, and never says 404.
        with httpx2.Client(base_url=starting.url, trust_env=False, timeout=60) as new:
            response = new.get("/health")
        assert (response.status_code, response.json()["status"]) == (503, "loading")
        reasons.append(response.json()["reason"])
        return reasons[-1] == "the talker is loading"

    def speech():
        return code_of(starting.http.post(SPEECH, json={"input": "1"}))

    assert speech() == (503, "loading")
    until(only_the_talker_is_left, START_SECONDS)
    order = ["starting Ray", "building the application", "gateway", "the talker is loading"]
    firsts = [next(n for n, said in enumerate(reasons) if part in said) for part in order]
    assert firsts == sorted(firsts)
    assert health(starting)["stages"]["talker"]["models"] == ["scripted"]
    assert speech() == (503, "loading")
    assert starting.ask("Hi").choices[0].message.content  # which needs no talker


def test_it_listens_only_on_loopback_and_has_not_warned(server):
    assert server.say("1", "pcm")
    assert server.open_addresses() == {"127.0.0.1"}
    assert "Warning" not in server.log and "taken more than" not in server.log


def test_a_client_can_neither_write_to_the_log_nor_cause_an_error_in_it(server):
    odd = {"x-request-id": b"caf\xe9 -- \tforged", "x-session-id": b"\xff"}
    response = server.http.post(SPEECH, json={"input": "1"}, headers=odd)
    encoded = "caf%E9%20--%20%09forged"
    assert response.headers["x-request-id"] == encoded
    until(lambda: f"{encoded} -- request={encoded} stage=vocoder ok" in server.log)
    with server.raw_post(SPEECH, LONG | {"input": "7 " * 20_000}):
        until(lambda: "stage=gateway client_stalled" in server.log, 300)
    last = server.http.post(SPEECH, json={"input": "1"}).headers["x-request-id"]
    until(lambda: f"request={last} stage=gateway ok" in server.log)
    assert "ERROR" not in server.log and "Warning" not in server.log


def test_a_full_temporary_folder_is_named_and_heals(server):
    files, filler = {"file": sound_file(tone(200), 16_000)}, server.temporary / "filler"
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(64 * 2**20))
    try:
        refusal = server.http.post("/v1/audio/transcriptions", files=files)
        assert code_of(refusal) == (503, "temporary_folder_full")
        assert "TMPDIR" in refusal.text and "TMPDIR" in health(server)["reason"]
        assert server.say("1", "pcm")  # which needs no file
    finally:
        filler.unlink()
    assert server.healthy()
    assert server.http.post("/v1/audio/transcriptions", files=files).status_code == 200


def test_a_dead_proxy_comes_back(server):
    (proxy,) = server.processes("ProxyActor")
    proxy.kill()
    until(lambda: not alive(proxy))
    until(lambda: health(server).get("status") == "ok", START_SECONDS)


def test_health_answers_while_a_stage_is_replaced_and_a_request_waits(server):
    expected = server.say("1 2", "pcm")
    (slow := server.folder / "slow-vocoder").touch()
    (vocoder,) = server.processes("omni:vocoder")
    vocoder.kill()
    with ThreadPoolExecutor(1) as pool:
        try:
            until(lambda: health(server).get("reason") == "the vocoder is being replaced")
            waiting = pool.submit(server.say, "1 2", "pcm")
            until(lambda: server.processes("omni:vocoder"), START_SECONDS)
        finally:
            slow.unlink()
        assert waiting.result() == expected


def test_health_answers_while_the_gateway_is_replaced_and_a_request_waits(server):
    def lacking():
        # Until Serve has noticed the death, it holds or fails what it would send there.
        with suppress(httpx2.TimeoutException, ValueError):
            return server.http.get("/health", timeout=1).json().get("unavailable")

    (gateway,) = server.processes("omni:gateway")
    gateway.kill()
    until(lambda: lacking() == ["gateway"])
    assert server.say("1 2", "pcm")


def test_sigterm_to_every_process_lets_running_work_finish(server):
    expected, processes = server.say(HELD, "pcm"), server.processes()
    held, earlier = hold(server), server.log
    with calling(server) as idle, calling(server) as busy, ThreadPoolExecutor(1) as pool:
        try:
            speech = pool.submit(server.say, HELD, "pcm")
            unread = server.raw_post(SPEECH, LONG | {"input": f"{GATED} " + "7 " * 60})
            busy.read(HELD)
            until(lambda: held() == 3)
            os.killpg(server.process.pid, signal.SIGTERM)
            for process in processes:  # as systemd does
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
            until(lambda: health(server)["status"] == "draining")
            refusal = server.http.post(SPEECH, json={"input": "1"})
            assert code_of(refusal) == (503, "shutting_down") and "retry-after" in refusal.headers
            goes_away(idle)
        finally:
            (server.folder / "gate").unlink()
        assert speech.result() == expected
        assert busy.until("response.done")["response"]["status"] == "completed"
        goes_away(busy)
    with unread, unread.makefile("rb") as file:
        assert file.read().endswith(b"\r\n0\r\n\r\n")  # the last chunk
    ends_cleanly(server, processes)
    assert not re.search("ERROR|Traceback|was cut", server.log.removeprefix(earlier))


def test_a_start_in_a_full_temporary_folder_names_it(tmp_path):
    needs_namespaces()
    (small := tmp_path / "small").mkdir()
    with launched(tmp_path, on_tmpfs(small, "4k"), False, {"TMPDIR": str(small)}) as server:
        ends_cleanly(server, [], status=1)
        assert server.log.startswith("omni-ray: the temporary folder (TMPDIR) is full; make room")


def test_as_pid_1_it_tells_work_that_outlasts_the_deadline_why(tmp_path):
    needs_namespaces(*(as_init := ["--pid", "--fork", "--mount-proc", "--kill-child"]))
    with launched(tmp_path, [*UNSHARE, *as_init], drain_seconds=1) as server:
        (launcher,) = server.processes("deployments.launch.run")
        held, processes = hold(server), server.processes()
        with calling(server) as caller, ThreadPoolExecutor(3) as pool:
            whole, stream, raw = (
                pool.submit(server.http.post, SPEECH, json={"input": HELD} | options)
                for options in ({"response_format": "flac"}, {"stream_format": "sse"}, LONG)
            )
            caller.read(HELD)
            until(lambda: held() == 4)
            launcher.terminate()
            goes_away(caller)
        assert code_of(whole.result()) == (503, "shutting_down")
        assert events(stream.result())[-1]["error"]["code"] == "shutting_down"
        assert isinstance(raw.exception(), httpx2.RemoteProtocolError)
        ends_cleanly(server, processes)
        assert "was cut" in server.log and "Traceback" not in server.log


@pytest.mark.parametrize(
    ("program", "named", "worker"),
    [("raylet", "raylet", "omni:talker"), ("gcs_server", "GCS", "ServeController")],
)
def test_it_fails_when_ray_dies(tmp_path, program, named, worker):
    (tmp_path / "slow-talker").touch()  # a replica that is loading does not notice
    with launched(tmp_path, wait=False) as server:
        until(lambda: server.processes(worker), START_SECONDS)
        processes = server.processes()
        next(process for process in processes if process.name() == program).kill()
        ends_cleanly(server, processes, status=1)
        assert re.match(f"omni-ray: Ray's .*{named}.* died", server.log.splitlines()[-1])
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", server.port))
