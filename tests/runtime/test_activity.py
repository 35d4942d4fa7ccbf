import asyncio
import threading
from contextlib import aclosing

from omni_ray.pipeline import Job, Voice
from omni_ray.runtime.activity import Activity
from omni_ray.runtime.batcher import Batcher
from omni_ray.stages import Runtime


def test_the_backlog_is_a_mean_over_time():
    now = [0.0]
    activity = Activity(lambda: now[0])
    read = activity.backlog()
    with activity.job():
        now[0] = 1
        with activity.job(), activity.step():
            now[0] = 3
            assert activity.longest_step == 2
    now[0] = 10
    assert (read(), activity.longest_step) == (0.5, 0)
    now[0] = 11
    assert read() == 0


async def test_queued_and_running_jobs_count():
    runtime, go = Runtime("vocoder", 1), threading.Event()
    batcher = Batcher(lambda batch: [go.wait()], runtime)
    jobs = asyncio.gather(*map(batcher.submit, range(3)))
    await asyncio.sleep(0)
    assert round(runtime.activity.backlog()(), 3) == 3
    go.set()
    await jobs
    assert runtime.activity.backlog()() == 0


async def test_a_stream_that_waits_for_text_or_for_its_client_does_not_count(pipeline):
    async def one_clause():
        yield {"text": "Hello there. And"}
        await asyncio.Event().wait()

    hosts = [pipeline.stages[stage].host for stage in ("thinker", "talker", "vocoder")]
    speech = pipeline.speak(Job(), one_clause(), Voice(pipeline.spec("speak").voices[0]))
    conversation = '{"messages": [{"role": "user", "content": "Tell me a long story."}]}'
    reply = pipeline.chat(Job(seed=1), {"conversation": conversation, "max_tokens": 8})
    async with aclosing(speech), aclosing(reply), asyncio.timeout(60):
        await anext(speech), await anext(reply)
        while any(host.runtime.activity.backlog()() for host in hosts):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        assert [host.health()["calls"] for host in hosts[1:]] == [1, 1]
