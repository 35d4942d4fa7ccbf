from collections import Counter

import numpy as np
import pytest
import torch

from omni_ray.engines.sampling import Sampling, sample, top_k_top_p
from omni_ray.engines.torch.sampling import sample_on_device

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


@pytest.mark.parametrize(
    ("top_p", "top_k", "least", "kept"),
    [(0.4, 4, 1, 1), (0.4, 4, 3, 3), (0.9, 4, 1, 3), (0.6, 2, 1, 2), (1, 2, 1, 2), (1, 9, 1, 4)],
)
def test_the_speech_models_top_p_is_a_share_of_all_the_mass(top_p, top_k, least, kept):
    probs = np.exp(LOGITS)
    assert top_k_top_p(probs, top_p, top_k, least).tolist() == [*probs[:kept], *[0] * (4 - kept)]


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
