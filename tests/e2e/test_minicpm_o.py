"""configs/minicpm-o.yaml under a real `serve run`, with a tiny checkpoint and no GPUs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soxr

from tests.api.realtime.test_duplex import duplex_call
from tests.e2e.servers import serve_run
from tests.models.test_minicpm_o import spoken_answer
from tests.support import SENTENCES, THREADS, samples, serving, until
from tests.tiny.minicpm_o import MINI_OPTIONS
from tests.tiny.requests import sound

pytestmark = pytest.mark.slow
TURNS = 4


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    return tmp_path_factory.mktemp("switches")


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_mini, switches):
    model = {"model": str(tiny_mini), "threads": THREADS, **MINI_OPTIONS}
    args = {"omni": model, "limits": {"backlog_seconds": 60}}
    with serve_run(
        tmp_path_factory.mktemp("e2e"),
        {"PROBE_FOLDER": str(switches)},
        config="minicpm-o",
        import_path="tests.e2e.probe:build",
        args=args,
    ) as server:
        yield server


def conversation(server, variety=0, midway=lambda: None):
    """The first turns' text and audio."""
    audio = soxr.resample(sound(16_000 * 40 + variety), 16_000, 24_000)
    with duplex_call(server) as caller:
        for second in np.array_split(audio, 40):
            caller.append(second)
        replies = [caller.reply()]
        midway()
        replies += [caller.reply() for _ in range(TURNS - 1)]
    assert all(reply.ending[0] == "completed" for reply in replies)
    return [(reply.text, reply.audio) for reply in replies]


def test_minicpm_o_in_half_duplex_equals_its_run_in_one_process(server, mini, api):
    def uses(server):
        audio = spoken_answer(server)
        return audio.transcript, audio.data, server.say("Hi there."), server.hear(clip).text

    clip = api.say(SENTENCES[0])
    with serving(mini) as local:
        assert (ours := uses(server)) == uses(local)
    assert ours[0] and ours[3] and samples(ours[2])[0].std() > 0.02


@pytest.fixture(scope="module")
def alone(server):
    return [conversation(server, variety) for variety in (0, 1)]


def test_minicpm_o_holds_two_duplex_conversations_at_once(server, alone):
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda variety: conversation(server, variety), (0, 1))) == alone
    assert alone[0] != alone[1] and all(text and audio for text, audio in alone[0])
    until(lambda: server.calls() == 0)


def test_minicpm_o_goes_on_when_every_replica_is_killed_in_mid_conversation(
    server, alone, switches
):
    stages = ("encoder", "thinker", "talker", "vocoder")

    def kill():
        for stage in stages:
            (switches / f"kill-{stage}").touch()

    assert conversation(server, midway=kill) == alone[0]
    assert all(f"stage={stage} stage_lost" in server.log for stage in stages)
    until(lambda: server.healthy() and server.calls() == 0)
