"""The paged decoder, its KV pool, and the streams that share them."""

import asyncio
import gc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from omni_ray.engines.sampling import Draw, Sampling, key_at
from omni_ray.engines.torch import attention
from omni_ray.engines.torch.decoder import DecoderSettings, PagedDecoder
from omni_ray.engines.torch.incremental import DecodeContext, IncrementalDecoder
from omni_ray.engines.torch.kv_pool import BLOCK, KVPool, KVShape, PagedCache, rollback_on_error
from omni_ray.errors import ConfigError, ContextTooLong
from omni_ray.runtime import Runtime
from tests.engines.test_engines import PROMPTS, engine_of, tiny, tokens
from tests.sampled import CPU

TOKEN_BYTES = 2 * 2 * 2 * 16 * 4  # of the tiny Llama's KV cache
TORCH = {"engine": "torch", "precision": "float32"}


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("name", ["qwen3", "qwen3_moe", "sliding"])
@torch.inference_mode()
def test_prefill_and_decode_in_one_step_equal_transformers_after_a_failed_step(
    tmp_path, name, graphs
):
    model = tiny(name, tmp_path).model
    inputs = [torch.randn(length, 64) for length in (151, 4, 153)]
    expected = [model(inputs_embeds=rows[None]).last_hidden_state[0] for rows in inputs]
    decoder = PagedDecoder(model, CPU, DecoderSettings(4, 256, graphs=graphs))
    caches = [PagedCache() for _ in inputs]
    decoder.run([(cache, 150) for cache in caches[::2]], torch.cat([r[:150] for r in inputs[::2]]))
    rest = [rows[cache.length :] for rows, cache in zip(inputs, caches, strict=True)]
    spans = list(zip(caches, map(len, rest), strict=True))

    with pytest.raises(ZeroDivisionError), rollback_on_error(caches):
        decoder.run(spans, -torch.cat(rest))
        raise ZeroDivisionError
    assert [cache.length for cache in caches] == [150, 0, 150]

    ours = decoder.run(spans, torch.cat(rest)).last.split([1, 4, 3])
    for own, whole in zip(ours, expected, strict=True):
        torch.testing.assert_close(own, whole[-len(own) :], atol=1e-4, rtol=0)
    assert len(caches[0].blocks) == (1 if name == "sliding" else 3)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9 * BLOCK), st.booleans())))
def test_a_block_has_one_owner_and_the_oldest_cache_always_gets_room(requests):
    pool = KVPool(KVShape(1, 1, 1), 9 * BLOCK, CPU)
    caches = [PagedCache() for _ in range(5)]
    for number, size, preempt in requests:
        older = [list(cache.blocks) for cache in caches[:number]]
        if not size:
            pool.release(caches[number])
        elif pool.reserve(caches[number], size, preempt):
            assert len(caches[number].blocks) * BLOCK >= size
        else:
            assert number or not preempt
        assert [cache.blocks for cache in caches[:number]] == older
        owned = [block for cache in caches for block in cache.blocks]
        assert len(set(owned)) == len(owned) == 9 - pool.free_tokens // BLOCK
        assert set(owned) <= set(range(1, 10))
    del caches
    assert pool.free_tokens == pool.tokens


def test_attention_reads_the_pool_in_place_and_follows_scattered_blocks():
    class Made(TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            result = function(*arguments, **keywords or {})
            if isinstance(result, torch.Tensor) and not function.is_view:
                self.largest = max(self.largest, result.numel())
            return result

    pool, caches = KVPool(KVShape(1, 2, 8), 64 * BLOCK, CPU), [PagedCache() for _ in range(4)]
    for size in range(1, 9):  # they grow side by side
        assert all(pool.reserve(cache, size * BLOCK) for cache in caches)
    kv, query = pool.kv[0].normal_(), torch.randn(4, 4, 8)
    table = torch.tensor([[n, 1, 500, *cache.blocks] for n, cache in enumerate(caches)])
    with Made() as made:
        in_place = attention._on_cpu(query, kv, table, 1, 0)
    assert 0 < made.largest <= query.numel()

    order = torch.randperm(65)
    shuffled = kv.unflatten(1, (-1, BLOCK))[:, order].flatten(1, 2)
    table[:, attention.TABLE_HEADER :] = order.argsort()[table[:, attention.TABLE_HEADER :]]
    assert attention.paged_attention(query, shuffled, table, 1, 0).equal(in_place)


async def test_requests_wait_for_a_full_pool_and_give_the_same_tokens(tmp_path, monkeypatch):
    tiny("llama", tmp_path)
    roomy = engine_of(tmp_path, **TORCH)
    tight = engine_of(tmp_path, cache_bytes=6 * BLOCK * TOKEN_BYTES, **TORCH)
    assert (roomy.context, tight.context) == (1024, 6 * BLOCK)
    starts, recall = [], tight._runner.recall
    monkeypatch.setattr(tight._runner, "recall", lambda *it: starts.append(1) or recall(*it))
    prompts, sampling = [*PROMPTS[:3], *PROMPTS], Sampling(max_tokens=80, seed=3)
    expected, outputs = [
        await asyncio.gather(*(tokens(engine, prompt, sampling) for prompt in prompts))
        for engine in (roomy, tight)
    ]
    assert outputs == expected
    assert len(starts) > len(prompts)  # some were preempted
    with pytest.raises(ContextTooLong, match="cannot hold"):
        await tokens(tight, [5] * 400, sampling)


@pytest.mark.parametrize("name", ["llama", "gemma2"])
async def test_running_out_of_memory_fails_one_request_and_changes_no_other(tmp_path, name):
    tiny(name, tmp_path)
    engine, sampling = engine_of(tmp_path, **TORCH), Sampling(max_tokens=20, seed=3)
    prompts = [PROMPTS[1], PROMPTS[2], PROMPTS[1][:5]]
    expected = [await tokens(engine, prompt, sampling) for prompt in prompts]

    def too_much_at_position_140(layer, arguments, keywords):
        if (keywords["position_ids"] == 140).any():
            raise torch.OutOfMemoryError

    last = engine._runner._model.model.layers[-1]
    with last.register_forward_pre_hook(too_much_at_position_140, with_kwargs=True):
        replies = (tokens(engine, prompt, sampling) for prompt in prompts)
        first, failed, third = await asyncio.gather(*replies, return_exceptions=True)
    assert [first, third] == expected[::2] and isinstance(failed, Exception)
    assert await tokens(engine, prompts[1], sampling) == expected[1]


async def test_streams_wait_for_a_full_pool_and_give_the_same_tokens_and_states(tmp_path):
    model = tiny("llama", tmp_path)

    def decoder_with(cache_bytes):
        def embed(rows):
            embedded.append(len(rows))
            return model.model.embed_tokens(torch.tensor(rows))

        runtime = Runtime("talker", 1, cache_bytes=cache_bytes)
        return IncrementalDecoder(model.model, model.lm_head, embed, CPU, runtime, 8, False)

    async def stream(decoder, prompt):
        context, states = DecodeContext(list(prompt)), []
        for position in range(70):
            draw = Draw(key_at(1, "talker", position))
            token, hidden = await decoder.step(context, draw, len(context.pending))
            context.pending.append(token)
            states += hidden
        return context.history, np.stack(states)

    results, work = [], []
    gc.disable()  # a finished stream's blocks must not wait for the collector
    try:
        for cache_bytes in (None, 6 * BLOCK * TOKEN_BYTES):
            decoder, embedded = decoder_with(cache_bytes), []
            results.append(await asyncio.gather(*(stream(decoder, p) for p in PROMPTS * 2)))
            work.append(sum(embedded))
    finally:
        gc.enable()
    for (history, states), (expected, expected_states) in zip(*results, strict=True):
        assert history == expected and len(states) == len(history)
        np.testing.assert_allclose(states, expected_states, atol=1e-4)
    assert work[1] > work[0]  # some were preempted
    with pytest.raises(ContextTooLong, match="context is 384"):
        await stream(decoder, [5] * 380)


def test_an_architecture_that_cannot_be_captured_says_so(tmp_path):
    tiny("gemma2", tmp_path)
    with pytest.raises(ConfigError, match="compiles only llama"):
        engine_of(tmp_path, compile=True)
