"""Priorities, preemption and the KV budget, on a runner that only notes its steps."""

import asyncio
import threading
from contextlib import aclosing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omni_ray.engines import policy
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.engines.scheduler import Scheduler
from omni_ray.pipeline import Job
from omni_ray.runtime import Runtime, time_share
from omni_ray.runtime.priority import Priority, call_priority, call_progress
from tests.scripted import Stages, collect

LIVE, INTERACTIVE, BULK = Priority
VOCABULARY = 97


def next_token(tokens):
    return (sum(tokens) + len(tokens)) % VOCABULARY


def reply_to(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(next_token(tokens))
    return tokens[len(prompt) :]


class Ledger:
    """A request is known by its prompt's first token. Each step takes 10 ms of `now`."""

    context, vocabulary, prefill_tokens = 8192, VOCABULARY, 128

    def __init__(self, budget):
        self.kv_tokens, self.reserved, self.caches = budget, {}, {}
        self.steps, self.now, self.most_caches = [], 1000.0, 0
        self.pause_at, self.paused, self.go_on = None, threading.Event(), threading.Event()

    def cached(self, prompt):
        return 0

    def reserve(self, key, prompt, tokens):
        wanted = self.reserved | {key: max(tokens, self.reserved.get(key, 0))}
        if fits := sum(wanted.values()) <= self.kv_tokens:
            self.reserved = wanted
        return fits

    def recall(self, key, prompt):
        return 0

    def prefill(self, key, prompt, tokens):
        return self.step("prefill", {key: tokens})[0]

    def decode(self, tokens):
        return self.step("decode", {key: [token] for key, token in tokens.items()})

    def release(self, key):
        self.reserved.pop(key, None)
        self.caches.pop(key, None)

    def step(self, kind, fed):
        for key, tokens in fed.items():
            self.caches.setdefault(key, []).extend(tokens)
            assert len(self.caches[key]) <= self.reserved[key]
        self.steps.append((kind, {self.caches[key][0]: len(fed[key]) for key in fed}))
        self.now += 0.01
        self.most_caches = max(self.most_caches, len(self.caches))
        if len(self.steps) == self.pause_at:
            self.paused.set()
            self.go_on.wait()
        return [100.0 * np.eye(VOCABULARY)[next_token(self.caches[key])] for key in fed]

    def steps_of(self, name):
        return [number for number, (_, fed) in enumerate(self.steps) if name in fed]


async def run(first, later=(), after=1, budget=10**6, max_batch=16, gpus=0, resumable=True):
    """Each request is a priority, a prompt's length and a reply's. `later` come after some steps.

    They are named by their number, from 1. Every reply is checked.
    """
    ledger = Ledger(budget)
    engine = Scheduler(ledger, Runtime("thinker", 1, gpus=gpus), max_batch, resumable=resumable)
    engine._time_share = time_share.TimeShare(clock=lambda: ledger.now)

    async def ask(name, priority, length, count):
        call_priority.set(priority)
        steps = engine.generate(Prompt([name] * length), Sampling(count, temperature=0))
        assert [t async for step in steps for t in step] == reply_to([name] * length, count)

    async def start(requests, number):
        tasks = [asyncio.create_task(ask(n, *it)) for n, it in enumerate(requests, number)]
        await asyncio.sleep(0)
        return tasks

    ledger.steps, ledger.pause_at = [], after
    tasks = await start(first, 1)
    await asyncio.to_thread(ledger.paused.wait, 60)
    tasks += await start(later, len(first) + 1)
    ledger.go_on.set()
    await asyncio.wait_for(asyncio.gather(*tasks), 60)
    return ledger


@pytest.mark.parametrize("priority", [LIVE, INTERACTIVE])
@pytest.mark.parametrize("long_priority", Priority)
async def test_a_short_request_overtakes_a_long_prompt_of_any_priority(priority, long_priority):
    ledger = await run([(long_priority, 7500, 2)], [(priority, 30, 20)], after=5)
    own = ledger.steps_of(2)
    assert own[0] == 5
    assert len(own) == 20 and own[-1] - own[0] < 23  # the prompt keeps a tenth of the time
    assert ledger.steps_of(1)[-1] > own[-1]


async def test_chunks_shrink_as_the_prompt_grows():
    ledger = await run([(INTERACTIVE, 7500, 1)])
    sizes = [fed[1] for _, fed in ledger.steps]
    assert sum(sizes) == 7500 and sizes[0] == 128 and sizes[-2] < 32
    assert sizes[:-2] == sorted(sizes[:-2], reverse=True)


async def test_a_shorter_long_prompt_goes_first_and_streams_go_on_between_chunks():
    first = [(INTERACTIVE, 5, 400), (INTERACTIVE, 7500, 1)]
    ledger = await run(first, [(INTERACTIVE, 1000, 1)], after=60)
    assert ledger.steps_of(3)[-1] < ledger.steps_of(2)[-1]
    gaps = np.diff(ledger.steps_of(1)[40:200])
    assert np.median(gaps) == 2 and max(gaps) <= 5  # a prompt's last chunks count as short


@pytest.mark.parametrize(("gpus", "fewest", "most"), [(0, 1, 4), (1, 16, 16)])
async def test_a_newcomer_joins_a_full_batch_and_only_a_cpu_shrinks_it(gpus, fewest, most):
    ledger = await run([(INTERACTIVE, 5, 200)] * 16, [(INTERACTIVE, 30, 6)], 100, gpus=gpus)
    first, *decodes = ledger.steps_of(17)
    assert first == 100 and decodes[-1] <= 107
    assert fewest <= np.median([len(ledger.steps[number][1]) for number in decodes]) <= most


async def test_bulk_work_gets_a_tenth_of_the_time_however_much_is_more_urgent():
    ledger = await run([(BULK, 7500, 1)], [(LIVE, 5, 100)] * 40, max_batch=4)
    busy = max(ledger.steps_of(name)[-1] for name in range(2, 42))
    assert 0.08 < sum(number < busy for number in ledger.steps_of(1)) / busy < 0.12


@pytest.mark.parametrize(
    ("holder", "comer", "resumable", "waits"),
    [
        (BULK, INTERACTIVE, True, False),
        (INTERACTIVE, LIVE, True, False),
        (INTERACTIVE, INTERACTIVE, True, True),  # both are short
        (LIVE, BULK, True, True),
        (BULK, LIVE, False, True),
    ],
)
async def test_only_a_more_urgent_request_takes_a_full_budget(holder, comer, resumable, waits):
    ledger = await run([(holder, 100, 30)], [(comer, 100, 5)], 9, budget=160, resumable=resumable)
    assert (ledger.steps_of(2)[0] > ledger.steps_of(1)[-1]) == waits
    prefilled = sum(fed.get(1, 0) for kind, fed in ledger.steps if kind == "prefill")
    assert prefilled == (100 if waits else 100 + 109)


@pytest.mark.parametrize("budget", [10**6, 32 * 40])
async def test_a_short_request_preempts_a_long_one_for_its_row_or_its_memory(budget):
    ledger = await run([(INTERACTIVE, 5, 90)] * 32, [(INTERACTIVE, 40, 6)], 138, budget)
    own = ledger.steps_of(33)
    assert own[0] <= 139 and own[-1] < 147


@pytest.mark.parametrize("late", [(BULK, 30, 5), (INTERACTIVE, 400, 5)])
async def test_a_crowd_of_short_requests_lets_other_work_start(late):
    ledger = await run([(INTERACTIVE, 5, 30)] * 24, [late], after=30, max_batch=16)
    assert ledger.steps_of(25)[0] < min(ledger.steps_of(name)[-1] for name in range(1, 25))


async def test_nobody_is_preempted_for_a_prompt_that_would_still_not_fit():
    first = [(INTERACTIVE, 200, 200), (BULK, 50, 300)]
    ledger = await run(first, [(INTERACTIVE, 700, 1)], after=60, budget=800)
    waited = [kind for kind, fed in ledger.steps[: ledger.steps_of(1)[-1]] if 2 in fed]
    assert waited.count("prefill") == 1


async def test_overdue_bulk_work_takes_memory_from_long_replies_and_keeps_it(monkeypatch):
    first, later = [(INTERACTIVE, 100, 100)] * 4, [(BULK, 200, 5)]
    waits = await run(first, later, after=60, budget=800)
    assert waits.steps_of(5)[0] > min(waits.steps_of(name)[-1] for name in range(1, 5))
    monkeypatch.setattr(policy, "OVERDUE_SECONDS", 0)
    ledger = await run(first, later, after=60, budget=800)
    assert ledger.steps_of(5)[0] == 60
    assert sum(fed[5] for _, fed in ledger.steps if 5 in fed) == 200 + 4


@pytest.mark.parametrize("holders", [(INTERACTIVE, BULK), (BULK, INTERACTIVE)])
@pytest.mark.parametrize("comer", [(LIVE, 1500, 5), (INTERACTIVE, 100, 5)])
async def test_only_the_oldest_overdue_request_keeps_a_call_or_a_short_one_from_memory(
    monkeypatch, holders, comer
):
    monkeypatch.setattr(policy, "OVERDUE_SECONDS", 0)
    ledger = await run([(it, 3000, 5) for it in holders], [comer], after=12, budget=6050)
    assert ledger.steps_of(3)[0] <= 13
    assert sum(fed.get(1, 0) for _, fed in ledger.steps) == 3000 + 4


requests = st.tuples(st.sampled_from(Priority), st.integers(1, 500), st.integers(1, 70))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(requests, min_size=1, max_size=6),
    st.lists(requests, max_size=6),
    st.sampled_from([570, 900, 10**6]),
    st.integers(1, 4),
)
def test_every_reply_is_whole_within_any_budget_and_batch(first, later, budget, max_batch):
    ledger = asyncio.run(run(first, later, budget=budget, max_batch=max_batch))
    assert max(len(fed) for _, fed in ledger.steps) <= max_batch
    assert ledger.most_caches <= 2 * max_batch


async def test_a_long_prefill_reports_its_progress():
    engine, reports = Scheduler(Ledger(10**6), Runtime("thinker", 1), 4), []
    call_progress.set(lambda: reports.append(1))
    async with aclosing(engine.generate(Prompt([1] * 300), Sampling(1))) as steps:
        await anext(steps)
    assert len(reports) == 2  # of three chunks, the last gives a token


async def test_a_queued_prompt_reports_the_progress_of_its_own_priority_only():
    ledger, reported_at = Ledger(10**6), []
    engine = Scheduler(ledger, Runtime("thinker", 1), 4)
    ledger.steps, ledger.pause_at = [], 1

    async def ask(name, priority, length):
        call_priority.set(priority)
        call_progress.set(lambda: name == 3 and reported_at.append(len(ledger.steps) - 1))
        await collect(engine.generate(Prompt([name] * length), Sampling(1)))

    tasks = [asyncio.create_task(ask(1, INTERACTIVE, 2000))]
    await asyncio.to_thread(ledger.paused.wait, 60)
    tasks += [asyncio.create_task(ask(2, BULK, 1000)), asyncio.create_task(ask(3, BULK, 3000))]
    await asyncio.sleep(0)
    ledger.go_on.set()
    await asyncio.gather(*tasks)
    assert ledger.steps_of(2)[-1] < ledger.steps_of(3)[0]
    assert reported_at == ledger.steps_of(2) + ledger.steps_of(3)[:-1]


async def test_a_call_has_its_priority_and_outlasts_its_timeout_while_it_progresses():
    async def thinker(call):
        for _ in range(30):
            await asyncio.sleep(0.05)
            call_progress.get()()
        yield {"offset": 0, "text": call_priority.get().name}

    pipeline = Stages(timeout=1, thinker=thinker).pipeline
    (chunk,) = await collect(pipeline.chat(Job(priority=BULK), {}))
    assert chunk.text == "BULK"
