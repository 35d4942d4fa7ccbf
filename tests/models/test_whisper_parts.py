"""Our own arithmetic around Whisper, against transformers' where it has the same."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import WhisperTimeStampLogitsProcessor
from transformers.models.whisper.generation_whisper import _dynamic_time_warping

from omni_ray.models.whisper.decode_pass import LATEST_START, DecodePass, WindowRequest
from omni_ray.models.whisper.padding import FRAME_SAMPLES, FRAMES, layout
from omni_ray.models.whisper.words import best_path

seeds = st.integers(0, 2**32)


@given(st.integers(1, FRAMES * FRAME_SAMPLES))
def test_sampled_padding_keeps_all_the_audio_and_weighs_a_whole_window(samples):
    frames, audible = layout(samples, sampled=True), -(-samples // FRAME_SAMPLES)
    assert (
        frames.positions[:audible].tolist()
        == frames.sources[:audible].tolist()
        == [*range(audible)]
    )
    assert (np.diff(frames.positions) > 0).all()
    assert frames.positions[-1] == FRAMES - 1
    assert not frames.bias[:audible].any()
    assert np.exp(frames.bias).sum() == pytest.approx(FRAMES, abs=0.01)
    assert len(frames.positions) < audible + 120
    assert len(layout(samples, sampled=False).positions) == FRAMES


@given(st.integers(1, 12), st.integers(1, 30), seeds)
def test_the_best_path_is_that_of_dynamic_time_warping(tokens, frames, seed):
    gains = np.random.default_rng(seed).standard_normal((tokens, frames))
    rows, columns = _dynamic_time_warping(-gains)
    assert best_path(gains) == [columns[rows == row][0] for row in range(tokens)]


@given(seeds)
def test_timestamp_rules_allow_what_transformers_allows(seed):
    end, untimed, zero, rng = 20, 21, 22, np.random.default_rng(seed)
    vocab = SimpleNamespace(end=end, first_time=zero, suppressed=[untimed], suppressed_first=[])
    state = DecodePass([0], request=WindowRequest(None, 30, None, timestamps=True), vocab=vocab)
    config = SimpleNamespace(
        no_timestamps_token_id=untimed, eos_token_id=end, max_initial_timestamp_index=LATEST_START
    )
    theirs = WhisperTimeStampLogitsProcessor(config, begin_index=1)
    while len(state.generated) < 12 and end not in state.generated:
        logits = rng.normal(0, 3, 200).astype("f4") - np.arange(200, dtype="f4") / 20
        expected = theirs(torch.tensor([[0, *state.generated]]), torch.tensor(logits[None]))
        scores = state.mask_logits(logits)
        assert scores.tolist() == expected[0].tolist()
        state.accept(int(scores.argmax()))
