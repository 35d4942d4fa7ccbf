import time

from omni_ray.runtime.core_claims import CoreClaims
from omni_ray.runtime.priority import Priority
from omni_ray.runtime.time_share import Rank, TimeShare

LIVE, INTERACTIVE, BULK = map(Rank, Priority)


class Clock:
    now = 100.0

    def __call__(self):
        return self.now


def seconds_used(share, clock, step_seconds, total):
    used, end = dict.fromkeys(step_seconds, 0.0), clock.now + total
    while clock.now < end:
        if rank := share.choose(step_seconds):
            with share.step(rank):
                clock.now += step_seconds[rank]
            used[rank] += step_seconds[rank]
        else:
            clock.now += 0.01
    return used


def test_each_rank_that_is_passed_over_gets_a_tenth_whatever_its_steps_take():
    clock = Clock()
    steps = {LIVE: 0.01, INTERACTIVE: 0.03, BULK: 0.2}
    used = seconds_used(TimeShare(clock=clock), clock, steps, 100)
    assert 8 < used[INTERACTIVE] <= 10.1 and 9 < used[BULK] <= 10.2


def test_a_rank_alone_gets_all_the_time():
    clock = Clock()
    assert seconds_used(TimeShare(clock=clock), clock, {BULK: 0.5}, 100) == {BULK: 100}


def test_another_replicas_claim_holds_back_only_lower_priorities(tmp_path):
    CoreClaims(tmp_path / "cores").claim(Priority.INTERACTIVE, 600)
    used = {}
    for rank in (INTERACTIVE, BULK):
        share = TimeShare(CoreClaims(tmp_path / "cores"), clock := Clock())
        used |= seconds_used(share, clock, {rank: 0.1}, 100)
    assert used[INTERACTIVE] > 99 and 9 < used[BULK] < 10.2


def test_a_step_claims_the_cores_until_just_after_it(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", clock := Clock())
    other = CoreClaims(tmp_path / "cores")
    with TimeShare(CoreClaims(tmp_path / "cores")).step(LIVE):
        assert other.outranked(Priority.INTERACTIVE) and not other.outranked(Priority.LIVE)
        clock.now += 9
    assert other.outranked(Priority.BULK)
    clock.now += 0.1
    assert not other.outranked(Priority.BULK)
