import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.engines.prefix_cache import PrefixCache
from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.runtime.metrics import BATCH_SIZE
from tests.engines.test_engines import PROMPTS, engine_of, tiny, tokens
from tests.support import LLM, Recorder

prompts = st.lists(st.integers(0, 1), min_size=1, max_size=12)


@given(st.lists(prompts, max_size=12), st.sampled_from([0, 5, 20, 1000]))
def test_what_is_found_is_a_prefix_and_with_room_the_longest(history, room):
    prefixes = PrefixCache(room)
    for number, prompt in enumerate(history):
        count, cached = prefixes.find(Prompt(prompt))
        assert (cached or [])[:count] == prompt[:count]
        assert count <= min(room, len(prompt) - 1)
        if room == 1000:
            shared = (
                n
                for n in range(len(prompt) - 1)
                for old in history[:number]
                if old[:n] == prompt[:n]
            )
            assert count == max(shared, default=0)
        prefixes.keep(Prompt(prompt), lambda count, prompt=prompt: prompt[:count])


def test_the_least_recently_used_prompt_is_evicted():
    prefixes = PrefixCache(20)
    for token in (1, 2, 1, 3):
        prefixes.keep(Prompt([token] * 10), str)
    assert [prefixes.find(Prompt([token] * 20))[0] for token in (1, 2, 3)] == [10, 0, 10]


def test_nothing_from_a_clip_on_is_shared():
    prefixes, prompt = PrefixCache(100), Prompt([7] * 20, [MediaEmbeddings(5, np.zeros((4, 8)))])
    prefixes.keep(prompt, str)
    assert prefixes.find(Prompt([7] * 20))[0] == 5
    prefixes.keep(Prompt([7] * 20), str)
    assert prefixes.find(prompt)[0] == 5


@pytest.mark.parametrize("kind", ["onnx", "torch"])
async def test_a_later_turn_prefills_only_what_is_new_and_answers_alike(tmp_path, kind):
    """The default engine has real weights, in int8."""
    tiny("llama", tmp_path)
    model, precision = (LLM, "int8") if kind == "onnx" else (tmp_path, "float32")
    turns = [PROMPTS[3], PROMPTS[3] + PROMPTS[1], PROMPTS[3][:259] + PROMPTS[1], PROMPTS[3]]
    replies, steps = [], []
    for room in (0, 4096):
        options = {"engine": kind, "precision": precision, "prefix_tokens": room}
        engine = engine_of(model, metrics := Recorder(), **options)
        replies.append([await tokens(engine, turn, Sampling(16, seed=1)) for turn in turns])
        await tokens(engine, [1], Sampling(1))  # a step is recorded after its token has gone
        steps.append(len(metrics.values(BATCH_SIZE)))
    assert replies[0] == replies[1]
    assert steps[1] <= steps[0] - 2
