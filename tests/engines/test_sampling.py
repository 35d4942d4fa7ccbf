from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest

from omni_ray.engines.sampling import (
    GROUP_TOKENS,
    Draw,
    Sampling,
    draw_for,
    key_at,
    sample,
    top_k_top_p,
)
from omni_ray.engines.torch.sampling import (
    exponentials,
    probabilities,
    sample_batch,
    sample_on_device,
)
from tests.sampled import CPU

LOGITS = np.log([0.5, 0.3, 0.15, 0.05])


def on_host(logits, samplings):
    return [sample(logits, sampling, [], [1, 1], "thinker") for sampling in samplings]


def on_device(logits, samplings):
    draws = [draw_for(sampling, [], [1, 1], "thinker") for sampling in samplings]
    return sample_batch(torch.tensor(logits).expand(len(draws), -1), draws, CPU).tolist()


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
@pytest.mark.parametrize("sampler", [on_host, on_device])
def test_sampling_follows_its_distribution(sampler, options, shares):
    counts = Counter(sampler(LOGITS, [Sampling(1, seed, **options) for seed in range(3000)]))
    assert [counts[token] / 3000 for token in range(4)] == pytest.approx(shares, abs=0.03)


def test_tokens_in_different_groups_keep_their_shares():
    likely = [0, GROUP_TOKENS - 1, GROUP_TOKENS, 3 * GROUP_TOKENS + 4]  # the last group is short
    logits = np.full(likely[-1] + 1, -np.inf)
    logits[likely] = LOGITS
    counts = Counter(on_host(logits, [Sampling(1, seed) for seed in range(3000)]))
    assert [counts.pop(token) / 3000 for token in likely] == pytest.approx(np.exp(LOGITS), abs=0.03)
    assert not counts


SAMPLINGS = st.builds(
    Sampling,
    max_tokens=st.just(1),
    seed=st.integers(-(2**70), 2**70),
    temperature=st.sampled_from([0, 0.3, 1, 2]),
    top_p=st.sampled_from([0, 0.5, 0.9, 1]),
    top_k=st.sampled_from([-1, 0, 1, 7, 10**9]),
    min_p=st.sampled_from([0, 0.1, 1]),
    frequency_penalty=st.sampled_from([0, 1.5]),
    repetition_penalty=st.sampled_from([1, 0.5, 3]),
    logit_bias=st.dictionaries(st.integers(0, 39), st.integers(-100, 100), max_size=3),
)


@settings(max_examples=60)
@given(st.lists(SAMPLINGS, min_size=1, max_size=5))
def test_a_token_does_not_depend_on_its_batch_and_a_greedy_one_is_the_hosts(samplings):
    logits = np.random.default_rng(0).normal(0, 2, 40)
    assert on_device(logits, samplings) == [on_device(logits, [s])[0] for s in samplings]
    greedy = [replace(sampling, temperature=0) for sampling in samplings]
    assert on_device(logits, greedy) == on_host(logits, greedy)


def test_a_bias_outside_the_vocabulary_never_reaches_the_device():
    with pytest.raises(IndexError, match="0 to 3"):
        on_device(LOGITS, [Sampling(1, logit_bias={4: 1}), Sampling(1)])


def test_the_devices_noise_is_exponential_and_independent():
    noise = exponentials(torch.tensor([key_at(1, "talker", n) for n in range(200)]), 2000).numpy()
    assert kstest(noise.ravel(), "expon").pvalue > 0.01
    for earlier, later in [(noise[:-1], noise[1:]), (noise[:, :-1], noise[:, 1:])]:
        assert abs(np.corrcoef(earlier.ravel(), later.ravel())[0, 1]) < 0.01


@pytest.mark.parametrize(
    ("top_p", "top_k", "least", "kept"),
    [(0.4, 4, 1, 1), (0.4, 4, 3, 3), (0.9, 4, 1, 3), (0.6, 2, 1, 2), (1, 2, 1, 2), (1, 9, 1, 4)],
)
def test_the_speech_models_top_p_is_a_share_of_all_the_mass(top_p, top_k, least, kept):
    probs = np.exp(LOGITS)
    assert top_k_top_p(probs, top_p, top_k, least).tolist() == [*probs[:kept], *[0] * (4 - kept)]
    draw = Draw(0, top_k=top_k, top_p=top_p, top_p_before_top_k=True, fewest=least)
    assert probabilities(torch.tensor(LOGITS)[None], [draw], CPU).count_nonzero() == kept


def test_sampling_on_the_device_follows_top_p():
    noise = np.random.default_rng(0).standard_exponential((3000, 4))
    logits = torch.tensor(np.log([0.1, 0.5, 0.05, 0.35])).expand(3000, 4)
    counts = sample_on_device(logits, torch.tensor(noise), 50, 0.8).bincount(minlength=4) / 3000
    assert counts.tolist() == pytest.approx([0, 0.588, 0, 0.412], abs=0.03)


@pytest.mark.parametrize("sampler", [on_host, on_device])
def test_a_large_vocabulary_does_not_let_an_unlikely_token_win(sampler):
    logits = np.full(150_000, -35.0)
    logits[7] = 0
    assert {sampler(logits, [Sampling(1, seed)])[0] for seed in range(500)} == {7}
