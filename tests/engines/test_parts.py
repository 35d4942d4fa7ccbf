import asyncio
import threading
from collections import Counter

import numpy as np
import pytest
import torch

from omni_ray.engines.sampling import Sampling, sample
from omni_ray.engines.torch.sampling import sample_on_device
from omni_ray.runtime.batcher import Batcher
from omni_ray.stages import Runtime

LOGITS = np.log([0.5, 0.3, 0.15, 0.05])


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0}, [1, 0, 0, 0]),
        ({"temperature": 0.5}, [0.685, 0.247, 0.062, 0.007]),
        ({"top_k": 2}, [0.625, 0.375, 0, 0]),
        ({"top_p": 0.9}, [0.526, 0.316, 0.158, 0]),
        ({"top_p": 0}, [1, 0, 0, 0]),
        ({"min_p": 0.5}, [0.625, 0.375, 0, 0]),
        ({"logit_bias": {0: -100}}, [0, 0.6, 0.3, 0.1]),
        ({"presence_penalty": np.log(3)}, [0.625, 0.125, 0.1875, 0.0625]),
        ({"frequency_penalty": np.log(3) / 2}, [0.625, 0.125, 0.1875, 0.0625]),
    ],
)
def test_sampling_follows_its_distribution(options, shares):
    draws = (Sampling(1, seed, **options) for seed in range(3000))
    counts = Counter(sample(LOGITS, sampling, [], [1, 1], "thinker") for sampling in draws)
    assert [counts[token] / 3000 for token in range(4)] == pytest.approx(shares, abs=0.03)


async def test_a_worker_batches_by_kind_and_urgency_and_isolates_failures():
    started, gate, batches = threading.Event(), threading.Event(), []

    def run(items):
        started.set()
        gate.wait()
        batches.append(items)
        return [10 // item for item in items]

    worker = Batcher(run, Runtime("encoder", 1), max_batch=3)
    first = asyncio.create_task(worker.submit(1))
    await asyncio.to_thread(started.wait)
    jobs = [(2, "a", 5), (0, "a", 6), (7, "a", 7), (5, "b", 1)]
    tasks = [asyncio.create_task(worker.submit(n, kind=kind, due=due)) for n, kind, due in jobs]
    await asyncio.sleep(0)
    tasks[2].cancel()
    await asyncio.wait([tasks[2]])
    gate.set()
    results = await asyncio.gather(first, *tasks, return_exceptions=True)
    assert batches[:3] == [[1], [5], [2, 0]]
    assert (results[0], results[1], type(results[2]), results[4]) == (10, 5, ZeroDivisionError, 2)


async def test_lanes_run_side_by_side():
    meeting = threading.Barrier(2, timeout=60)
    worker = Batcher(lambda items: [meeting.wait()], Runtime("vocoder", 2), lanes=2)
    assert set(await asyncio.gather(worker.submit(0), worker.submit(0))) == {0, 1}


def test_sampling_on_the_device_follows_top_p():
    exponentials = np.random.default_rng(0).standard_exponential((3000, 4))
    logits = torch.tensor(np.log([0.1, 0.5, 0.05, 0.35])).expand(3000, 4)
    counts = (
        sample_on_device(logits, torch.tensor(exponentials), 50, 0.8).bincount(minlength=4) / 3000
    )
    assert counts.tolist() == pytest.approx([0, 0.588, 0, 0.412], abs=0.03)


def test_a_large_vocabulary_does_not_let_an_unlikely_token_win():
    logits = np.full(150_000, -35.0)
    logits[7] = 0
    assert {sample(logits, Sampling(1, seed), [], [], "thinker") for seed in range(500)} == {7}
