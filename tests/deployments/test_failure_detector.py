import asyncio

import pytest
from ray.exceptions import ActorUnavailableError

from deployments.failure_detector import FailureDetector


class Replica:
    def __init__(self, awake=True):
        self.awake, self.dead, self.pings = asyncio.Event(), False, 0
        if awake:
            self.awake.set()

    async def get_queue_len(self, deadline_s):
        self.pings += 1
        await self.awake.wait()
        if self.dead:
            raise ActorUnavailableError("gone", None)


@pytest.fixture
def detector():
    return FailureDetector()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def test_a_silent_replica_is_suspect_until_it_answers(detector):
    detector.routable = {"a": Replica(), "b": (silent := Replica(awake=False))}
    alarms = []
    with detector.watching(lambda: "b", alarms.append):
        await until(lambda: alarms)
        assert detector.is_suspected("b") and not detector.is_suspected("a")
        assert not detector.dead
        silent.awake.set()
        await until(lambda: not detector.suspects)
    assert alarms == ["b"]


@pytest.mark.parametrize("names", ["a", "ab"])
async def test_no_one_is_suspect_unless_another_answers(detector, names):
    detector.routable = {name: Replica(awake=False) for name in names}
    with detector.watching(lambda: "a", pytest.fail):
        await asyncio.sleep(3 * detector.timeout)
    assert not detector.suspects


async def test_a_draining_replica_is_watched_while_it_has_a_call(detector):
    old, alarms = Replica(), []
    detector.routable = {"old": old}
    with detector.watching(lambda: "old", alarms.append):
        await asyncio.sleep(0)
        assert old.pings == 0
        detector.routable = {"new": Replica()}
        await until(lambda: old.pings > 1)
        assert not alarms
        old.dead = True
        await until(lambda: alarms == ["old"])
        assert detector.dead == {"old"}
