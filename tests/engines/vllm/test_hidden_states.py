"""Qwen3-Omni's hidden states from vLLM against the torch engine's, however it is scheduled."""

import asyncio

import numpy as np
import pytest

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import EngineOptions
from omni_ray.engines.factory import load_engine
from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.models.qwen3_omni.modules import read_config
from omni_ray.models.qwen3_omni.thinker import decoder_of
from omni_ray.runtime import Runtime
from tests.engines.vllm.test_engine import ending_engines

pytestmark = pytest.mark.timeout(1200)
# A step has room for less than one prompt, and the cache for less than all of them.
TIGHT = {"max_num_batched_tokens": 96, "block_size": 32, "num_gpu_blocks_override": 40}


def prompt_of(seed, wants_states=True):
    random = np.random.default_rng(seed)
    rows = [random.normal(size=(count, 64)).astype("f4") for count in (40 + seed, 70)]
    media = [MediaEmbeddings(5, rows[0]), MediaEmbeddings(90, rows[1])]
    return Prompt(random.integers(3, 200, 170).tolist(), media, wants_states)


async def media_states(engine, seed, tokens=1):
    prompt, first = prompt_of(seed), None
    async for _ in engine.generate(prompt, Sampling(max_tokens=tokens, temperature=0)):
        first = prompt.states if first is None else first
        assert first is not None
    return np.concatenate([first[it.start : it.start + len(it.rows)] for it in prompt.media])


@pytest.mark.parametrize(
    "engine_args",
    [{"enforce_eager": True}, {"enforce_eager": False}],
    ids=["eager", "compiled"],
)
async def test_states_survive_chunking_preemption_and_prefix_caching(
    tiny_omni, monkeypatch, engine_args
):
    from omni_ray.engines.vllm.engine import _VllmStatLogger

    preempted, hits = [], []

    def record(self, scheduler_stats, iteration_stats, *_, **__):
        preempted.append(iteration_stats.num_preempted_reqs if iteration_stats else 0)
        hits.append(scheduler_stats.prefix_cache_stats.hits if scheduler_stats else 0)

    def load(**options):
        options = EngineOptions(precision="float32", context=512, max_batch=8, **options)
        return load_engine(decoder, options, Runtime("thinker", 1))

    monkeypatch.setattr(_VllmStatLogger, "record", record)
    checkpoint = Checkpoint.locate(str(tiny_omni.folder))
    decoder, seeds = decoder_of(checkpoint, read_config(checkpoint)), range(7)
    reference = load(engine="torch")
    expected = [await media_states(reference, seed) for seed in seeds]

    async def check(seed, tokens=1):
        ours = await media_states(engine, seed, tokens)
        np.testing.assert_allclose(ours, expected[seed], atol=1e-3)

    with ending_engines():
        engine = load(engine="vllm", engine_args=TIGHT | engine_args)
        # A request that wants no states fills the prefix cache for one that does.
        greedy = Sampling(max_tokens=1, temperature=0)
        async for _ in engine.generate(prompt_of(0, wants_states=False), greedy):
            pass
        await check(0)
        assert sum(hits) >= 160

        await asyncio.gather(*(check(seed, 100) for seed in seeds))
        assert sum(preempted)
        for seed in reversed(seeds):  # what was recomputed after preemption is still cached
            await check(seed)
