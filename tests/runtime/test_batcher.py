import asyncio
import contextvars
import threading
import time

from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import Batcher
from omni_ray.runtime.priority import Priority, call_priority, call_progress


async def test_a_batcher_batches_by_kind_and_urgency_and_isolates_failures():
    started, gate, batches = threading.Event(), threading.Event(), []

    def run(items):
        started.set()
        gate.wait()
        batches.append(items)
        return [10 // item for item in items]

    batcher = Batcher(run, Runtime("encoder", 1), max_batch=3)
    first = asyncio.create_task(batcher.submit(1))
    await asyncio.to_thread(started.wait)
    jobs = [(2, "a", 5), (0, "a", 6), (7, "a", 7), (5, "b", 1)]
    tasks = [asyncio.create_task(batcher.submit(n, kind=kind, due=due)) for n, kind, due in jobs]
    await asyncio.sleep(0)
    tasks[2].cancel()
    await asyncio.wait([tasks[2]])
    gate.set()
    results = await asyncio.gather(first, *tasks, return_exceptions=True)
    assert batches[:3] == [[1], [5], [2, 0]]
    assert (results[0], results[1], type(results[2]), results[4]) == (10, 5, ZeroDivisionError, 2)


async def test_lanes_run_side_by_side():
    meeting = threading.Barrier(2, timeout=60)
    batcher = Batcher(lambda items: [meeting.wait()], Runtime("vocoder", 2), lanes=2)
    assert set(await asyncio.gather(batcher.submit(0), batcher.submit(0))) == {0, 1}


def submit(batcher, item, priority, **options):
    context = contextvars.copy_context()
    context.run(call_priority.set, priority)
    return asyncio.create_task(batcher.submit(item, **options), context=context)


def gated_run():
    """A `run` that waits for the gate, and notes the order of its items."""
    started, gate, order = threading.Event(), threading.Event(), []

    def run(items):
        started.set()
        gate.wait()
        order.extend(items)
        return items

    return run, started, gate, order


async def test_priority_comes_before_deadline_unless_a_live_stream_is_far_ahead():
    run, started, gate, order = gated_run()
    batcher, now = Batcher(run, Runtime("vocoder", 1)), time.monotonic()
    tasks = [submit(batcher, "first", Priority.BULK)]
    await asyncio.to_thread(started.wait)
    tasks += [
        submit(batcher, "bulk", Priority.BULK, due=0),
        submit(batcher, "ahead", Priority.LIVE, due=now + 1000),
        submit(batcher, "interactive", Priority.INTERACTIVE, due=1),
        submit(batcher, "live", Priority.LIVE, due=2),
    ]
    await asyncio.sleep(0)
    gate.set()
    await asyncio.gather(*tasks)
    assert order[:3] == ["first", "live", "interactive"]


async def test_only_more_urgent_work_goes_between_the_steps_of_a_batch():
    started, gate, order = threading.Event(), threading.Event(), []

    def run(items):
        order.append(f"{items[0]} begins")
        started.set()
        gate.wait()
        yield
        order.append(f"{items[0]} ends")
        return [items[0].upper()]

    batcher = Batcher(run, Runtime("encoder", 1))
    tasks = [submit(batcher, "slow", Priority.BULK)]
    await asyncio.to_thread(started.wait)
    tasks += [submit(batcher, "next", Priority.BULK), submit(batcher, "live", Priority.LIVE)]
    await asyncio.sleep(0)
    gate.set()
    assert await asyncio.gather(*tasks) == ["SLOW", "NEXT", "LIVE"]
    assert order[:2] == ["slow begins", "live begins"]
    assert order.index("slow ends") < order.index("next begins")


async def test_a_queued_job_reports_the_progress_of_its_own_priority_only():
    run, started, gate, order = gated_run()
    batcher = Batcher(run, Runtime("encoder", 1))
    tasks = [submit(batcher, "first", Priority.LIVE)]
    await asyncio.to_thread(started.wait)
    tasks += [submit(batcher, "live", Priority.LIVE), submit(batcher, "ahead", Priority.BULK)]
    call_progress.set(lambda: order.append("report"))
    tasks += [submit(batcher, "queued", Priority.BULK)]
    await asyncio.sleep(0)
    gate.set()
    await asyncio.gather(*tasks)
    order.remove("live")
    assert order == ["first", "report", "ahead", "report", "queued"]
