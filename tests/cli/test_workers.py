import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from omni_ray.cli import workers
from omni_ray.cli.client import Busy, Refused, Unavailable
from omni_ray.cli.workers import run_jobs
from tests.support import until


def test_it_keeps_so_many_jobs_running():
    together = threading.Barrier(4, timeout=60)

    def work(job):
        together.wait()
        return -job

    assert {it.job: it.result for it in run_jobs(range(12), work, 4)} == {n: -n for n in range(12)}


def test_a_full_server_is_tripped_once_and_then_kept_full(monkeypatch):
    room, refused, slowed = threading.Semaphore(2), [], []
    first_burst, both = threading.Barrier(6, timeout=60), threading.Barrier(2, timeout=60)
    slow_down = workers._Throttle._slow_down
    monkeypatch.setattr(workers, "PROBE_SECONDS", 1e9)
    monkeypatch.setattr(
        workers._Throttle, "_slow_down", lambda *given: not slowed.append(slow_down(*given))
    )

    def work(job):
        is_taken = room.acquire(blocking=False)
        if job < 6 and not refused:
            first_burst.wait()
        if not is_taken:
            refused.append(job)
            raise Busy("full")
        until(lambda: len(slowed) >= 4)
        both.wait()
        room.release()
        return job

    assert sorted(it.result for it in run_jobs(range(20), work, 6)) == list(range(20))
    assert len(refused) == 4


def test_only_an_outage_is_tried_again_and_not_for_ever(monkeypatch):
    waits, tries = [], {"back": 0, "down": 0, "bad": 0}
    monkeypatch.setattr(workers, "time", SimpleNamespace(sleep=waits.append, monotonic=lambda: 0))

    def work(job):
        tries[job] += 1
        if job == "bad":
            raise Refused("no")
        if job == "down" or tries[job] < 3:
            raise Unavailable("loading")
        return job

    back, down, bad = (next(run_jobs([job], work, 1)) for job in tries)
    assert (back.result, type(down.error), type(bad.error)) == ("back", Unavailable, Refused)
    assert (tries["back"], tries["bad"]) == (3, 1)
    assert waits == [0.5, 1, 0.5, 1, 2, 4, *[8] * 7]


def test_a_wait_past_all_patience_is_not_begun():
    def work(job):
        refusal = Busy("try again tomorrow")
        refusal.retry_after = 86_400
        raise refusal

    assert [type(it.error) for it in run_jobs(range(5), work, 3)] == [Busy] * 5


def test_closing_starts_no_more_and_a_bug_is_raised():
    jobs = iter(range(100))
    with closing(run_jobs(jobs, str, 2)) as outcomes:
        next(outcomes)
    assert next(jobs) == 3
    with pytest.raises(ZeroDivisionError):
        list(run_jobs([0], lambda job: 1 / job, 1))
