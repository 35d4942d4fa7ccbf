import asyncio
import threading

from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import Batcher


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
