"""Windows for models that take other rates than the VAD's."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.cli import reference_models
from omni_ray.media import vad
from omni_ray.media.recording import Recording
from omni_ray.media.windows import Chunking, plan, windows
from omni_ray.stages import AudioInputSpec
from tests.scripted import SPEC, Stages, encoder
from tests.support import SENTENCES, serving, sound_file

RATES = [8000, 24_000, 44_100]
SECONDS = 8


@pytest.fixture(scope="module")
def speech():
    """At 16 kHz: a sentence and a far quieter one, a long silence, and then over a window more."""
    first, second, third = (reference_models.speak(text, 16_000) for text in SENTENCES[:3])
    pause, silence = np.zeros(8000, "f4"), np.zeros(80_000, "f4")
    return np.concatenate([first, pause, second / 8, silence, *[third, pause] * 4])


def windows_at(audio, rate):
    with closing(Recording(rate)) as recording:
        recording.append(audio)
        return [window for step in windows(recording, SECONDS) for window in step]


@pytest.mark.parametrize("rate", RATES)
def test_windows_have_the_recordings_rate_and_the_cuts_and_level_of_16_khz(speech, rate):
    expected = windows_at(speech, 16_000)
    found = windows_at(soxr.resample(speech, 16_000, rate), rate)
    assert len(found) == len(expected) >= 3
    for window, reference in zip(found, expected, strict=True):
        assert window.sample_rate == rate
        assert len(window.audio) <= SECONDS * rate
        assert window.start == pytest.approx(reference.start, abs=0.1)
        assert len(window.audio) / rate == pytest.approx(len(reference.audio) / 16_000, abs=0.2)
        assert vad.level(window.audio, rate) == pytest.approx(vad.SPEECH_LEVEL, rel=0.01)
        assert window.audio.std() == pytest.approx(reference.audio.std(), rel=0.15)


@pytest.mark.parametrize("rate", RATES)
def test_a_window_is_the_recordings_own_samples_from_its_start_time(speech, rate):
    audio = soxr.resample(speech, 16_000, rate)
    window = windows_at(audio, rate)[-1]
    source = audio[round(window.start * rate) :][: len(window.audio)]
    assert np.corrcoef(source, window.audio)[0, 1] > 0.9999


@pytest.mark.parametrize("rate", [16_000, *RATES])
@pytest.mark.parametrize("length", [0, 1, 700])
def test_a_recording_too_short_for_speech_has_no_windows(rate, length):
    assert windows_at(np.full(length, 0.1, "f4"), rate) == []


@pytest.mark.parametrize("rate", RATES)
def test_the_transcription_route_sends_a_model_its_own_rate(speech, rate):
    rates = set()

    async def noting_rates(inputs):
        async for window in inputs:
            rates.add(window["sample_rate"])
            yield window

    spec = replace(SPEC, audio_input=AudioInputSpec(rate, SECONDS, {"en": "english"}))
    stages = Stages(
        spec=spec, encoder=lambda call: encoder(replace(call, inputs=noting_rates(call.inputs)))
    )
    with serving(stages.pipeline) as server:
        lengths = server.hear(sound_file(speech, 16_000)).text.split()
    expected = [len(window.audio) / 16_000 for window in windows_at(speech, 16_000)]
    assert rates == {rate}
    assert [int(length) / rate for length in lengths] == pytest.approx(expected, abs=0.2)


@given(
    st.lists(st.tuples(st.integers(8, 400), st.integers(1, 300)), max_size=12),
    st.builds(
        Chunking,
        st.sampled_from([0, 0.01, 0.5, 1]),
        st.sampled_from([0, 0.3, 0.8, 5, 1e9]),
        st.sampled_from([0, 0.2, 0.5, 3, 1e9]),
    ),
)
def test_any_chunking_takes_each_frame_of_speech_once(phrases, chunking):
    speech = np.array([p for talk, pause in phrases for p in [0.99] * talk + [0.005] * pause])
    taken, position, final = np.zeros(len(speech), int), 0, False
    while not final:
        final = position + 937 >= len(speech)
        spans, done = plan(speech[position : position + 937], final, chunking)
        for start, end in spans:
            assert 0 <= start < end <= done
            taken[position + start : position + end] += 1
        assert final or done > 50
        position += done
    assert taken.max(initial=0) <= 1
    assert taken[speech > 0.5].all()


def test_chunking_sets_the_pause_that_ends_a_window_and_the_audio_before_one():
    speech = np.repeat([0, 1, 0, 1, 0, 0.6, 0], [100, 50, 60, 50, 100, 50, 100])
    assert plan(speech, True)[0] == [(75, 285), (335, 435)]
    assert plan(speech, True, Chunking(0.7, 0.32, 0.5))[0] == [(90, 175), (200, 285)]
