"""When a model raises, its requests' tensors are freed with no help from the cycle collector."""

import asyncio
import gc
import threading
import weakref
from contextlib import aclosing, suppress

import numpy as np
import pytest

from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.engines.scheduler import Scheduler
from omni_ray.runtime import Runtime
from omni_ray.runtime.batcher import Batcher


@pytest.fixture
def alive():
    gc.disable()
    yield weakref.WeakValueDictionary()
    gc.enable()


def tensor(alive):
    alive[object()] = made = np.zeros((1, 4))
    return made


async def check_freed(alive):
    for _ in range(1000):  # the model's thread may still be on its way out of the step
        await asyncio.sleep(0.01)
        if not alive:
            break
    assert not alive


@pytest.mark.parametrize("requests", [1, 3], ids=["alone", "retried"])
async def test_in_a_batcher(alive, requests):
    queued = threading.Event()

    def run(items):
        queued.wait()
        raise RuntimeError(len(items))

    async def request():
        with suppress(RuntimeError):
            await batcher.submit(tensor(alive))

    batcher = Batcher(run, Runtime("encoder", 1), max_batch=4)
    running = asyncio.gather(*(request() for _ in range(requests)))
    await asyncio.sleep(0)
    queued.set()
    await running
    await check_freed(alive)


class FailingRunner:
    """Fails to decode token 1, which only a prompt with media leads to."""

    context = vocabulary = prefill_tokens = 8

    def __init__(self):
        self.may_fail, self.failed = threading.Event(), threading.Event()

    def recall(self, key, prompt):
        return 0

    def prefill(self, key, prompt, tokens):
        return np.eye(8)[len(prompt.media)] * 100

    def decode(self, tokens):
        if 1 in tokens.values():
            self.may_fail.wait()
            raise RuntimeError
        return [np.zeros(8)]

    def release(self, key):
        if self.may_fail.is_set():
            self.failed.set()


@pytest.mark.parametrize("reads_the_error", [True, False])
async def test_in_a_scheduler(alive, reads_the_error):
    runner = FailingRunner()
    scheduler = Scheduler(runner, Runtime("thinker", 1), max_batch=2)

    async def request():
        prompt = Prompt([0, 0], [MediaEmbeddings(0, tensor(alive))])
        async with aclosing(scheduler.generate(prompt, Sampling(max_tokens=5))) as steps:
            assert await anext(steps) == [1]
            runner.may_fail.set()
            await asyncio.to_thread(runner.failed.wait)
            if reads_the_error:
                with suppress(RuntimeError):
                    await anext(steps)

    await request()
    await check_freed(alive)
