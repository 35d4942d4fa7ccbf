"""Stuck, broken and poisoned replicas, scale-down and redeployment, with scripted models."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import psutil
import pytest

from tests.api.realtime.caller import calling
from tests.cluster import pretend
from tests.cluster.nodes import cluster
from tests.support import until

pytestmark = pytest.mark.slow


def deploy(made, vocoders=2, **limits):
    # No node goes silent here, so a replica that is only slow must not be taken for one.
    args = {"limits": {"step_seconds": 3, "ping_seconds": 30, **limits}}
    made.deploy(
        layout=None,
        application={"import_path": "tests.cluster.pretend:build", "args": args},
        stages={"vocoder": {"num_replicas": vocoders}},
    )
    made.has(vocoder=vocoders)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("faults")) as made:
        (cause := made.folder / "break-talker").touch()
        with pytest.raises(AssertionError, match="omni-ray: a file is missing"):
            deploy(made)
        cause.unlink()
        deploy(made)  # the same config starts afresh after a failure
        yield made


@pytest.fixture
def server(running):
    running.has(vocoder=2)
    for name in ("gated", "poisoned"):
        (running.folder / f"{name}.log").write_text("")
    return running


def noted(server, name):
    return [*map(int, (server.folder / f"{name}.log").read_text().split())]


def numbers_in(pcm):
    return np.frombuffer(pcm, "<i2")[::2400].tolist()


def said(server, *numbers):
    return numbers_in(server.say(" ".join(map(str, numbers)), "pcm"))


@pytest.mark.parametrize(
    ("switch", "number"), [("stick", pretend.STICKY), ("sicken", pretend.SICKENING)]
)
def test_a_stuck_or_broken_replica_is_replaced_and_its_stream_goes_on(server, switch, number):
    before = set(server.pids("vocoder"))
    (server.folder / switch).touch()
    assert said(server, 1, 2, number, 3) == [1, 2, number, 3]
    until(lambda: len(before & set(server.pids("vocoder"))) == 1)


def test_a_request_that_kills_its_replicas_is_given_up_and_not_repeated(server):
    with pytest.raises(openai.InternalServerError, match="died, 3 times"):
        speech = server.openai.with_options(max_retries=2).audio.speech
        speech.create(model="tts-1", voice="alloy", input=str(pretend.POISON))
    assert len(noted(server, "poisoned")) == 3
    assert said(server, 1, 2) == [1, 2]


def test_scale_down_and_redeployment_let_streams_finish(server):
    (gate := server.folder / "gate").touch()
    old_gateway, resumes = server.pids("gateway"), server.log().count("stage_lost")
    with ThreadPoolExecutor(8) as pool, calling(server) as call:
        streams = []
        while len(set(noted(server, "gated"))) < 2:
            streams.append(pool.submit(said, server, 1, pretend.GATED, 2))
            until(lambda: len(noted(server, "gated")) == len(streams))
        busy = set(noted(server, "gated"))
        try:
            # The command returns only once the old replicas have gone.
            redeploying = pool.submit(deploy, server, vocoders=1, requests=31)
            until(
                lambda: len(server.pids("gateway")) == 2 and server.replicas().get("vocoder") != 2
            )
            assert all(map(psutil.pid_exists, busy))
        finally:
            gate.unlink()
        assert [stream.result() for stream in streams] == [[1, pretend.GATED, 2]] * len(streams)
        until(lambda: not any(map(psutil.pid_exists, busy)))
        call.read("4 5")
        assert numbers_in(call.reply().audio) == [4, 5]
        call.sdk.close()
        redeploying.result()
    until(lambda: not any(map(psutil.pid_exists, old_gateway)))
    assert server.log().count("stage_lost") == resumes
    assert said(server, 6) == [6]


def test_another_port_is_refused_while_serve_runs(running):
    with pytest.raises(AssertionError, match=f"already listens on 127.0.0.1:{running.port}"):
        running.deploy(layout=None, serve={"http_options": {"port": 1}})
