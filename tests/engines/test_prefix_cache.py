from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.engines.prefix_cache import LEFT_TO_READ, PrefixCache
from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.models.qwen3_omni.prompts import user_turns
from omni_ray.runtime.metrics import CACHED_TOKENS, PREFILL_TOKENS
from tests.engines.test_engines import ARCHITECTURES, PROMPTS, engine_of, tiny, tokens
from tests.support import LLM, Recorder

prompts = st.lists(st.integers(0, 1), min_size=1, max_size=12)


def keep(cache, prompt):
    """A token's KV is all the tokens up to it, as a real one depends on them."""
    cache.keep(np.array(prompt), lambda start, end: [prompt[: n + 1] for n in range(start, end)])


def found(cache, prompt):
    count, blocks = cache.find(np.array(prompt), len(prompt) + LEFT_TO_READ)
    held = {start + n: kv for start, block in blocks for n, kv in enumerate(block)}
    assert [held[n] for n in range(count)] == [prompt[: n + 1] for n in range(count)]
    return count


@given(st.lists(prompts, max_size=12), st.sampled_from([1, 5, 20, 1000]), st.integers(1, 5))
def test_it_finds_the_longest_prefix_and_stays_within_its_bound(history, room, block_size):
    cache = PrefixCache(room, block_size)
    for number, prompt in enumerate(history):
        count, earlier = found(cache, prompt), history[:number]
        shared = [n for n in range(len(prompt) + 1) for old in earlier if old[:n] == prompt[:n]]
        assert room < 1000 or count == max(shared, default=0)
        keep(cache, prompt)
        assert found(cache, prompt) == len(prompt)
        assert cache.size <= room + max(map(len, [*earlier, prompt]))


def test_a_size_of_zero_keeps_nothing():
    keep(cache := PrefixCache(0), [1] * 10)
    assert found(cache, [1] * 10) == cache.size == 0


def test_the_least_recently_used_prompt_is_evicted_from_its_end():
    cache = PrefixCache(15, block_size=5)
    for token in (1, 2, 1, 3):
        keep(cache, [token] * 10)
    assert [found(cache, [token] * 20) for token in (1, 2, 3)] == [10, 5, 10]


def test_abandoned_turns_and_short_chats_leave_a_long_call_its_prefix():
    cache, call = PrefixCache(40, block_size=8), list(range(500))
    for turn in range(1000, 1030):
        keep(cache, call)
        for attempt in range(3):
            keep(cache, [*call, -turn, *[attempt] * 9])
        keep(cache, [turn] * 20)
        assert found(cache, [*call, turn]) == len(call)
        call = call + [turn] * 7
    assert cache.size <= 40 + len(call) + 3


def test_a_failed_copy_leaves_the_cache_whole():
    def copy(start, end):
        if start >= 4:
            raise MemoryError
        return [[7] * (n + 1) for n in range(start, end)]

    with pytest.raises(MemoryError):
        (cache := PrefixCache(2, block_size=2)).keep(np.full(9, 7), copy)
    assert found(cache, [7] * 9) == cache.size == 4
    keep(cache, [8] * 9)
    assert (found(cache, [7] * 9), found(cache, [8] * 9)) == (2, 9)


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [(b"a", b"a", 20), (b"a", b"b", 5), (b"", b"", 5), (b"a", b"", 5)],
)
def test_a_clip_is_shared_only_under_the_same_digest(first, second, shared):
    def keys(digest):
        clip = MediaEmbeddings(5, np.zeros((4, 8)), digest=digest * 32)
        return Prompt([7] * 20, [clip]).cache_keys.tolist()

    keep(cache := PrefixCache(100), keys(first))
    assert found(cache, keys(second)) == shared
    assert found(cache, [7] * 20) == 5


def test_a_talker_shares_a_clips_states_only_after_the_same_thinker_prompt():
    """It reads only the user's turns, but their hidden states depend on the instructions too."""
    config = SimpleNamespace(im_start_token_id=1, user_token_id=2)

    def keys(instructions, *later):
        clip = MediaEmbeddings(5, np.zeros((2, 8)), digest=b"a" * 32)
        users, _ = user_turns(config, Prompt([1, 3, instructions, 1, 2, 0, 0, 9, *later], [clip]))
        return users.cache_keys.tolist()

    keep(cache := PrefixCache(100), keys(7))
    assert (found(cache, keys(7, 1, 2, 9)), found(cache, keys(8))) == (5, 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_released_class_still_keeps_whole_prompts():
    from omni_ray.engines.prefixes import Prefixes

    prefixes = Prefixes(20)
    for token in (1, 2, 1, 3):
        prefixes.keep(Prompt([token] * 10), str)
    answers = [prefixes.find(Prompt([token] * 20)) for token in (1, 2, 3)]
    assert answers == [(10, "10"), (0, None), (10, "10")]


@pytest.mark.parametrize(
    ("kind", "architecture"), [("onnx", None), ("torch", "llama"), ("torch", "unpacked")]
)
async def test_a_later_turn_prefills_only_what_is_new_and_answers_alike(
    tmp_path, monkeypatch, kind, architecture
):
    """The default engine has real weights, in int8. Each prompt is far over `prefix_tokens`."""
    monkeypatch.setitem(ARCHITECTURES, "unpacked", ("granite", {}))
    if architecture:
        tiny(architecture, tmp_path)
    model, precision = (LLM, "int8") if kind == "onnx" else (tmp_path, "float32")
    turns = [PROMPTS[3], PROMPTS[3] + PROMPTS[1], PROMPTS[3][:259] + PROMPTS[1], PROMPTS[3]]
    replies, prefilled = [], []
    for room in (0, 16):
        options = {"engine": kind, "precision": precision, "prefix_tokens": room}
        engine = engine_of(model, metrics := Recorder(), **options)
        metrics.records.clear()
        replies.append([await tokens(engine, turn, Sampling(16, seed=1)) for turn in turns])
        prefilled.append(sum(metrics.values(PREFILL_TOKENS)))
        assert prefilled[-1] + sum(metrics.values(CACHED_TOKENS)) == sum(map(len, turns))
    assert replies[0] == replies[1]
    assert prefilled == [sum(map(len, turns)), 300 + 7 + 7 + LEFT_TO_READ]
