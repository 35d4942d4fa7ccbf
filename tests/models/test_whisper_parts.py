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
from omni_ray.models.whisper.torch_masks import DeviceMasks
from omni_ray.models.whisper.words import best_path
from omni_ray.runtime.device import Placement

seeds = st.integers(0, 2**32)
lengths = st.integers(1, FRAMES * FRAME_SAMPLES)
sink_lists = st.lists(st.integers(0, FRAMES - 1), max_size=120, unique=True)


@given(lengths, sink_lists)
def test_sampled_padding_keeps_all_the_audio_and_weighs_a_whole_window(samples, sinks):
    frames, audible = layout(samples, sampled=True, sinks=sinks), -(-samples // FRAME_SAMPLES)
    assert (
        frames.positions[:audible].tolist()
        == frames.sources[:audible].tolist()
        == [*range(audible)]
    )
    assert (np.diff(frames.positions) > 0).all()
    assert frames.positions[-1] == FRAMES - 1
    assert not frames.bias[:audible].any()
    assert np.exp(frames.bias).sum() == pytest.approx(FRAMES, abs=0.01)
    assert len(frames.positions) < audible + 125 + min(len(sinks), 32)
    assert len(layout(samples, sampled=False).positions) == FRAMES


@given(lengths, sink_lists)
def test_sinks_weigh_what_they_do_in_a_full_window(samples, sinks):
    frames = layout(samples, sampled=True, sinks=sinks)
    weights = np.exp(frames.bias[np.isin(frames.positions, sinks)])
    assert weights.sum() == pytest.approx(len(sinks), abs=0.01)


@given(st.integers(1, 12), st.integers(1, 30), seeds)
def test_the_best_path_is_that_of_dynamic_time_warping(tokens, frames, seed):
    gains = np.random.default_rng(seed).standard_normal((tokens, frames))
    rows, columns = _dynamic_time_warping(-gains)
    assert best_path(gains) == [columns[rows == row][0] for row in range(tokens)]


@given(seeds)
def test_timestamp_rules_allow_what_transformers_allows(seed):
    end, untimed, zero, rng = 20, 21, 22, np.random.default_rng(seed)
    vocab = SimpleNamespace(end=end, first_time=zero, suppressed=[untimed], suppressed_first=[])
    vocab.endings = [end]
    state = DecodePass([0], request=WindowRequest(None, 30, None, timestamps=True), vocab=vocab)
    config = SimpleNamespace(
        no_timestamps_token_id=untimed, eos_token_id=end, max_initial_timestamp_index=LATEST_START
    )
    theirs = WhisperTimeStampLogitsProcessor(config, begin_index=1)
    on_device = DeviceMasks(vocab, 200, Placement(torch.device("cpu"), torch.float32))
    while len(state.generated) < 12 and end not in state.generated:
        logits = rng.normal(0, 3, 200).astype("f4") - np.arange(200, dtype="f4") / 20
        expected = theirs(torch.tensor([[0, *state.generated]]), torch.tensor(logits[None]))
        batched = on_device.apply(torch.tensor(logits[None]), on_device.pack([state.next_mask()]))
        scores = state.mask_logits(logits)
        assert scores.tolist() == expected[0].tolist() == batched[0].tolist()
        state.accept(int(scores.argmax()))


def test_a_repeated_phrase_is_banned_on_the_host_and_on_the_device():
    vocab = SimpleNamespace(end=8, first_time=10, suppressed=[9], suppressed_first=[7])
    request = WindowRequest(None, 30, None, no_repeats=True)
    on_device = DeviceMasks(vocab, 12, Placement(torch.device("cpu"), torch.float32))
    for generated, banned in ([], [7]), ([1, 2, 3, 4, 1, 2, 3, 5, 1, 2, 3], [4, 5]):
        state = DecodePass([0], request=request, vocab=vocab, generated=generated)
        batched = on_device.apply(torch.zeros(1, 12), on_device.pack([state.next_mask()]))
        for scores in (state.mask_logits(np.zeros(12)), batched[0].numpy()):
            assert np.flatnonzero(scores).tolist() == [*banned, 9, 10, 11]
