import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, nullcontext

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.runtime.streams import in_bursts, in_order, merge, off_loop, stream_of
from tests.scripted import collect


@given(st.lists(st.integers(0, 20)), st.integers(1, 5))
def test_in_order_keeps_the_order_and_the_limit(delays, at_once):
    running = [0]

    async def work(delay):
        running.append(running[-1] + 1)
        for _ in range(delay):
            await asyncio.sleep(0)
        running.append(running[-1] - 1)
        return delay

    assert asyncio.run(collect(in_order(stream_of(delays), work, at_once))) == delays
    assert max(running) <= at_once


@given(st.integers(0, 12), st.integers(1, 5), st.booleans())
def test_bursts_are_full_but_for_the_first_and_the_last(count, size, fails):
    made, seen = [], []

    async def source():
        for number in range(count):
            await asyncio.sleep(0)
            made.append(number)
            yield number
        if fails:
            raise ValueError("broken")

    async def read():
        async for number in in_bursts(source(), size, 60):
            seen.append((number, len(made)))

    with pytest.raises(ValueError, match="broken") if fails else nullcontext():
        asyncio.run(read())
    assert seen == [(n, min(1 + -(-n // size) * size, count)) for n in range(count)]


async def test_a_burst_does_not_wait_for_a_stalled_source_and_closing_ends_that():
    closed = []

    async def stalling():
        try:
            yield 1
            yield 2
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    async with aclosing(in_bursts(stalling(), 4, 0.01)) as items:
        assert [await anext(items), await anext(items)] == [1, 2]
    assert closed


@given(st.integers(0, 30), st.integers(0, 30))
def test_merge_keeps_each_sources_order(a, b):
    merged = asyncio.run(collect(merge(stream_of(range(a)), stream_of(range(100, 100 + b)))))
    assert sorted(merged, key=lambda n: n >= 100) == [*range(a), *range(100, 100 + b)]


async def test_a_failure_ends_the_merge_and_its_other_source():
    closed = []

    async def endless():
        try:
            while True:
                yield 1
        finally:
            closed.append(True)

    async def failing():
        yield 2
        raise ValueError("broken")

    with pytest.raises(ValueError, match="broken"):
        await collect(merge(endless(), failing()))
    assert closed


async def test_off_loop_runs_elsewhere_and_closes_what_it_leaves():
    closed = []

    def steps():
        try:
            while True:
                yield threading.current_thread()
        finally:
            closed.append(True)

    with ThreadPoolExecutor(1) as pool:
        async with aclosing(off_loop(steps(), pool)) as threads:
            assert await anext(threads) is not threading.current_thread()
    assert closed
