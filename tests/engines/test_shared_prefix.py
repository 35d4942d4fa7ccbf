"""Requests with one system prompt share its prefill and its memory, and wait for a full budget."""

import asyncio

import numpy as np
import psutil
import pytest

from omni_ray.engines.onnx.shared_kv_cache import CachedKV, SharedKVCache
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ConfigError, ContextTooLong
from omni_ray.runtime.metrics import BATCH_SIZE, PREFILL_TOKENS
from tests.engines.test_engines import engine_of, tiny, tokens
from tests.support import Recorder

SYSTEM = np.random.default_rng(0).integers(3, 300, 650).tolist()
CHATS = [SYSTEM + [n + 3] * (5 + 3 * n) for n in range(6)]
OTHERS = [np.random.default_rng(n).integers(3, 300, 650).tolist() for n in (1, 2)]
SAMPLING = Sampling(max_tokens=60, seed=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tiny("llama", folder := tmp_path_factory.mktemp("llama"))
    return folder


async def together(folder, prompts, **options):
    """Checks the replies against those of an engine that has each prompt alone."""
    alone = engine_of(folder, prefix_tokens=0, **options)
    expected = [await tokens(alone, prompt, SAMPLING) for prompt in prompts]
    engine = engine_of(folder, metrics := Recorder(), **options)
    metrics.records.clear()
    assert await asyncio.gather(*(tokens(engine, it, SAMPLING) for it in prompts)) == expected
    return max(metrics.values(BATCH_SIZE)), sum(metrics.values(PREFILL_TOKENS))


@pytest.mark.parametrize(("engine", "precision"), [("onnx", "int8"), ("torch", "float32")])
async def test_a_budget_for_three_prompts_holds_six_with_one_start(folder, engine, precision):
    options = {"engine": engine, "precision": precision, "kv_cache_tokens": 2048}
    batch, prefilled = await together(folder, CHATS, **options)
    assert batch == 6
    assert prefilled < len(SYSTEM) + 128 + sum(len(chat) - len(SYSTEM) for chat in CHATS)


@pytest.mark.parametrize(("engine", "precision"), [("onnx", "int8"), ("torch", "float32")])
async def test_prompts_wait_and_are_preempted_within_a_small_budget(folder, engine, precision):
    options = {"engine": engine, "precision": precision, "kv_cache_tokens": 1408}
    batch, _ = await together(folder, OTHERS + CHATS[:3], **options)
    assert 2 <= batch <= 3


async def test_a_sliding_window_gives_the_same_replies_with_a_common_prefix(tmp_path):
    tiny("sliding", tmp_path)
    prompts = [SYSTEM[:240], SYSTEM[:260], SYSTEM[:240]]
    batch, _ = await together(tmp_path, prompts, engine="torch", precision="float32")
    assert batch == 3


def test_a_short_common_prefix_costs_long_prompts_nothing():
    cache = SharedKVCache(2, 1, 16, rows=2, context=8192, budget=15_000)
    for key in (1, 2):
        cache.add(key, np.array([0] * 300 + [key] * 7200), cached=300)
        assert cache.try_reserve(key, 7500)


@pytest.mark.parametrize(("name", "engine"), [("llama", "onnx"), ("gemma2", "torch")])
async def test_a_budget_below_the_context_becomes_the_context(tmp_path, name, engine):
    tiny(name, tmp_path)
    engine = engine_of(tmp_path, engine=engine, kv_cache_tokens=256)
    assert engine.context == 256
    assert len(await tokens(engine, SYSTEM[:196], SAMPLING)) == 60
    with pytest.raises(ContextTooLong, match="cannot hold"):
        await tokens(engine, SYSTEM, SAMPLING)


def test_vllm_is_pointed_to_its_own_budget(folder):
    with pytest.raises(ConfigError, match="kv_cache_memory_bytes"):
        engine_of(folder, engine="vllm", kv_cache_tokens=256)


@pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's count of shared pages")
def test_rows_take_one_copy_of_their_prefix_and_give_it_back():
    def held():
        return psutil.Process().memory_full_info().pss

    cache = SharedKVCache(16, 4, 64, rows=16, context=4096, budget=10**6)
    prefix = np.random.default_rng(0).random((16, 4, 2048, 64), np.float32)
    blocks = [(start, CachedKV(prefix[:, :, start : start + 64])) for start in range(0, 2048, 64)]
    before = held()
    for key in range(16):
        cache.add(key, np.arange(2048), 2048)
        assert cache.try_reserve(key, 2049)
        cache.fill(key, 2048, blocks)
        cache.block[:, key, :, 2048] = key
    for key in range(16):
        assert np.array_equal(cache.block[:, key, :, :2048], prefix)
        assert (cache.block[:, key, :, 2048] == key).all()
    assert held() - before < 3 * prefix.nbytes  # the first row's own, and the shared one
    for key in range(16):
        cache.release(key)
    assert cache.used == 0 and held() - before < prefix.nbytes / 2


@pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's count of resident pages")
def test_the_prefix_cache_borrows_a_running_row_and_keeps_it_afterwards():
    cache = SharedKVCache(16, 4, 64, rows=2, context=4096, budget=10**6)
    kv = np.random.default_rng(0).random((16, 4, 2048, 64), np.float32)
    cache.add("first", np.arange(2048), 0)
    assert cache.try_reserve("first", 2048)
    cache.block[:, 0, :, :2048] = kv
    before = psutil.Process().memory_info().rss
    lent = [cache.lend("first", start, start + 64) for start in range(0, 2048, 64)]
    assert psutil.Process().memory_info().rss - before < kv.nbytes / 10
    cache.release("first")
    assert psutil.Process().memory_info().rss - before < kv.nbytes / 2
    cache.block[:, 0] = -1  # the row's next request
    assert np.array_equal(np.concatenate([block.array for block in lent], axis=2), kv)
