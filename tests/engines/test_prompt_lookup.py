"""Drafts from a request's own text save steps, and never change a reply."""

import asyncio

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.onnx.runner import OnnxRunner
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.prompt_lookup import DRAFTED_STEP, LONGEST_MATCH, SHORTEST_MATCH, PromptLookup
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ConfigError
from omni_ray.runtime import Runtime
from omni_ray.runtime.metrics import BATCH_SIZE
from tests.engines.test_engines import engine_of, tiny, tokens, whole_checkpoint
from tests.support import LLM, SENTENCES, Recorder

# The last two are a surrogate and beyond 16 bits, as characters.
TOKENS = st.lists(st.sampled_from([0, 1, 0xD800, 200_000]), max_size=40)


@given(TOKENS, TOKENS, st.integers(-1, 10))
def test_a_draft_is_what_last_followed_the_longest_match(prompt, output, most):
    lookup = PromptLookup(prompt)
    for count in range(len(output) + 1):
        text, expected = prompt + output[:count], []
        for size in range(SHORTEST_MATCH, LONGEST_MATCH + 1):
            for end in range(size, len(text)):
                if text[end - size : end] == text[-size:]:
                    expected = text[end : end + size]
        assert lookup.draft(output[:count], most) == expected[: max(most, 0)]


async def test_a_quotation_takes_few_steps_and_is_unchanged():
    tokenizer = transformers.AutoTokenizer.from_pretrained(whole_checkpoint())
    prompt = tokenizer.encode(f"{SENTENCES[0]} {SENTENCES[1]}\n" * 3)
    plain, drafting = engine_of(LLM, prompt_lookup=False), engine_of(LLM, metrics := Recorder())
    greedy = Sampling(24, temperature=0)
    metrics.records.clear()
    assert await tokens(drafting, prompt, greedy) == await tokens(plain, prompt, greedy)
    assert len(metrics.values(BATCH_SIZE)) < 10
    sampled = [Sampling(24, seed, temperature=1.2) for seed in range(3)]
    expected = [await tokens(plain, prompt, sampling) for sampling in sampled]
    assert await asyncio.gather(*(tokens(drafting, prompt, it) for it in sampled)) == expected
    assert await tokens(drafting, prompt, sampled[0], expected[0][:9]) == expected[0][9:]


@pytest.mark.parametrize("budget", [64, 100, 2048])
async def test_drafts_keep_to_the_budget_the_context_and_the_stop_tokens(tmp_path, budget):
    """With three likely tokens, drafts are many, and are often wrong in the middle."""
    tiny("qwen3", tmp_path)
    bias = {5: 30, 6: 29, 7: 27}
    samplings = [Sampling(60, seed, logit_bias=bias) for seed in range(2)]
    samplings += [Sampling(60, 2, logit_bias=bias, stop_tokens=frozenset([7]), min_tokens=30)]
    plain = engine_of(tmp_path, prompt_lookup=False)
    expected = [await tokens(plain, [5, 6, 5, 7], sampling) for sampling in samplings]
    drafting = engine_of(tmp_path, metrics := Recorder(), context=64, kv_cache_tokens=budget)
    metrics.records.clear()
    replies = await asyncio.gather(*(tokens(drafting, [5, 6, 5, 7], it) for it in samplings))
    assert replies == expected
    assert sum(metrics.values(BATCH_SIZE)) < sum(map(len, expected))


@pytest.mark.parametrize("context", [247, 248, 255, 256])
def test_one_row_may_draft_while_another_fills_its_context(tmp_path, context):
    tiny("llama", tmp_path)
    checkpoint = Checkpoint.locate(str(tmp_path))
    decoder = DecoderSpec(checkpoint, checkpoint.json("config.json"))
    runner = OnnxRunner(decoder, EngineOptions(context=context), Runtime("thinker", 1))
    for key, length in (("full", context - 1), ("new", 4)):
        runner.prefill(key, Prompt([5] * length), [5] * length)
    full, new = runner.verify({"full": [6], "new": [6] * (DRAFTED_STEP - 1)})
    assert (len(full), len(new)) == (1, DRAFTED_STEP - 1)


def test_asking_for_it_on_another_engine_is_refused(tmp_path):
    with pytest.raises(ValueError, match="prompt_lookup is for the onnx engine"):
        EngineOptions(engine="vllm", prompt_lookup=True)
    tiny("gemma2", tmp_path)
    with pytest.raises(ConfigError, match="the onnx engine cannot run"):
        engine_of(tmp_path, prompt_lookup=True)
