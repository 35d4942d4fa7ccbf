"""Resampling, spectrograms, and where long audio is cut."""

import io

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample
from transformers import WhisperFeatureExtractor

from omni_ray.media import vad
from omni_ray.media.mel import log_mel
from omni_ray.media.raw import pack, unpack
from omni_ray.media.resample import Resampler
from omni_ray.media.windows import plan
from tests.support import tone

WINDOW = 937


def resampled(parts, source, target):
    resampler = Resampler(target)
    return np.concatenate([*(resampler.feed(part, source) for part in parts), resampler.flush()])


@pytest.mark.parametrize(("source", "target"), [(22_050, 24_000), (44_100, 16_000), (8000, 16_000)])
def test_resampling_equals_scipy_and_the_exact_answer(source, target):
    def chord(rate):
        return sum(tone(1, rate, pitch) for pitch in (110, 997, 3100)) / 3

    ours = resampled([chord(source)], source, target)
    reference = resample(chord(source), target)
    assert len(ours) == target
    assert np.abs(ours - reference)[500:-500].max() < 1e-3
    assert np.abs(ours - chord(target))[500:-500].max() < 1e-3


def test_what_the_new_rate_cannot_hold_is_removed_not_folded_down():
    assert np.abs(resampled([tone(1, 48_000, 9000)], 48_000, 16_000))[500:-500].max() < 1e-4


@given(st.lists(st.integers(0, 8000), max_size=8))
def test_resampling_in_pieces_equals_whole(cuts):
    audio = np.random.default_rng(0).standard_normal(8000).astype("f4")
    whole = resampled([audio], 22_050, 24_000)
    pieces = resampled(np.split(audio, sorted(cuts)), 22_050, 24_000)
    np.testing.assert_allclose(pieces, whole, atol=1e-5)


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("length", [1, 1000, 48_123, 479_500, 479_900, 480_000])
def test_the_spectrogram_equals_transformers(bins, length):
    audio = np.random.default_rng(length).standard_normal(length).astype("f4") / 10
    reference = WhisperFeatureExtractor(bins)(audio, sampling_rate=16_000).input_features[0]
    np.testing.assert_allclose(log_mel(audio, bins, 480_000), reference, atol=1e-4)


def spans_of(speech):
    position, spans = 0, []
    while position < len(speech):
        final = position + WINDOW >= len(speech)
        found, done = plan(speech[position : position + WINDOW], final)
        assert done > 0
        spans += [(position + start, position + end) for start, end in found]
        position += done
    return spans


@given(st.lists(st.tuples(st.integers(0, 1500), st.integers(8, 300)), max_size=30))
def test_every_spoken_frame_is_in_one_window_and_cuts_fall_in_pauses(phrases):
    runs = [[0.0] * (pause**2 // 1500 + 2) + [1.0] * said for pause, said in phrases]
    speech = np.array([p for run in runs for p in run])
    covered = np.zeros(len(speech), int)
    for start, end in spans_of(speech):
        covered[start:end] += 1
        assert speech[start:end].any()
        assert end == len(speech) or not (speech[end - 1] and speech[end])
    assert (covered[speech > 0] == 1).all()
    assert covered.max(initial=0) <= 1


def test_speech_that_never_pauses_is_still_covered():
    spans = spans_of(np.ones(5000))
    assert [start for start, _ in spans] == [0] + [end for _, end in spans[:-1]]
    assert spans[-1][1] == 5000


@pytest.mark.parametrize(("form", "law"), [("audio/pcmu", "ULAW"), ("audio/pcma", "ALAW")])
def test_g711_agrees_with_libsndfile(form, law):
    def theirs(data):
        raw = {"format": "RAW", "subtype": law, "samplerate": 8000, "channels": 1}
        return soundfile.read(io.BytesIO(data), dtype="float32", **raw)[0]

    assert np.array_equal(unpack(bytes(range(256)), form), theirs(bytes(range(256))))
    ramp = np.linspace(-1, 1, 5001)
    assert theirs(pack(ramp, form)) == pytest.approx(ramp, rel=0.04, abs=0.0005)


def test_live_vad_does_not_depend_on_how_the_audio_is_cut():
    audio = np.random.default_rng(0).normal(0, 0.1, 40 * vad.FRAME).astype("f4")
    stream = vad.StreamingVad()
    parts = [stream.probabilities(part) for part in np.split(audio, [vad.FRAME, 7 * vad.FRAME])]
    assert np.concatenate(parts) == pytest.approx(vad.StreamingVad().probabilities(audio), abs=1e-5)
