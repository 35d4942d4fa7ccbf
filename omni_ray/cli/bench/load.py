"""Runs concurrent clients, and summarises their latency and throughput."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from omni_ray.cli.bench.requests import Outcome
from omni_ray.errors import OmniError
from omni_ray.text.wer import error_rate

T = TypeVar("T")
GAP = 0.1  # seconds of silence that a listener notices


@dataclass(frozen=True)
class LoadRun:
    outcomes: list[Outcome]
    seconds: float  # wall time

    @property
    def served(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if not outcome.error]


@dataclass(frozen=True)
class Row:
    """The figures for one task at one concurrency. None where the task has no such figure."""

    task: str
    clients: int
    requests: int
    errors: dict[str, int]
    first_p50: float | None
    first_p95: float | None
    real_time_factor: float | None
    throughput: float
    unit: str
    gaps: float | None
    wer: float | None
    silence_p50: float | None = None
    silence_p95: float | None = None


def run_clients(
    send: Callable[[T], Outcome],
    items: Sequence[T],
    clients: int,
    stagger: float = 0.0,
    listen: bool = False,
    done: Callable[[], object] = lambda: None,
) -> LoadRun:
    """The clients arrive over `stagger` seconds, and each takes the next item when it is free.

    One that will `listen` is free only when its audio has played.
    """
    waiting = iter(enumerate(items))
    lock, stopped = threading.Lock(), threading.Event()
    outcomes: dict[int, Outcome] = {}
    ends: list[float] = []

    def client(number: int) -> None:
        pause = stagger * number / clients
        while not stopped.wait(pause):
            with lock:
                if (entry := next(waiting, None)) is None:
                    return
            outcome = outcomes[entry[0]] = attempt(send, entry[1])
            ends.append(time.perf_counter())
            done()
            pause = outcome.playing_until - outcome.total if listen else 0

    started, pool = time.perf_counter(), ThreadPoolExecutor(clients)
    try:
        list(pool.map(client, range(clients)))
    finally:
        stopped.set()
        pool.shutdown(wait=False)
    return LoadRun([outcomes[n] for n in sorted(outcomes)], max(ends) - started)


def attempt(send: Callable[[T], Outcome], item: T) -> Outcome:
    try:
        return send(item)
    except OmniError as error:
        return Outcome(error=error.message)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        return Outcome(error=f"the reply is not in OpenAI's format ({error!r})")


def summarise(task: str, clients: int, run: LoadRun) -> Row:
    served = run.served
    firsts = [outcome.first for outcome in served if outcome.first is not None]
    timed, played = [o for o in served if o.seconds], [o for o in served if o.pcm]
    cases = [o.wer_case for o in served if o.transcript is not None and o.text]
    work = sum(outcome.tokens if task == "chat" else outcome.seconds for outcome in served)
    unit = "tokens/s" if task == "chat" else "audio s/s"
    if task == "realtime":
        work, unit = 60 * len(served), "calls/min"
    silences = [outcome.silence for outcome in served if outcome.silence is not None]
    return Row(
        task,
        clients,
        len(run.outcomes),
        dict(Counter(outcome.error for outcome in run.outcomes if outcome.error)),
        _percentile(firsts, 50),
        _percentile(firsts, 95),
        _percentile([outcome.total / outcome.seconds for outcome in timed], 50),
        work / run.seconds,
        unit,
        sum(outcome.stall > GAP for outcome in played) / len(played) if played else None,
        error_rate(cases) if cases else None,
        _percentile(silences, 50),
        _percentile(silences, 95),
    )


def _percentile(values: Sequence[float], share: int) -> float | None:
    return float(np.percentile(values, share)) if values else None
