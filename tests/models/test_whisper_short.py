"""Sampled padding against a full window on one-word answers, with real weights."""

import numpy as np
import pytest
import soxr

from omni_ray.config import Args
from omni_ray.media.vad import levelled
from omni_ray.messages import AudioInput
from omni_ray.models import open_models
from omni_ray.models.whisper import sinks
from omni_ray.pipeline import Job
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Runtime
from tests.models.whisper_steps import encode
from tests.scripted import collect
from tests.support import ASR, samples, words

ANSWERS = ("Yes.", "Okay.", "Please.", "Monday.", "Tomorrow.", "Exactly.")


def encoder(**options):
    return open_models(Args(asr={"model": ASR, **options}))[0].load(Runtime("encoder", 1))._model


def sink_weight(encoded):
    """How many frames of a full window its sinks stand for."""
    norms = np.linalg.norm(encoded.states, axis=1)
    return np.exp(encoded.bias[norms < np.median(norms) / 2]).sum()


@pytest.fixture(scope="module")
def answers(api):
    return [levelled(soxr.resample(*samples(api.say(text)), 16_000)) for text in ANSWERS]


@pytest.fixture(scope="module")
def full(answers):
    return encode(encoder(padding="full"), answers[:1])[0]


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_the_decoder_gets_its_sinks_at_every_length(answers, full, engine):
    """Each length moves the sample. One that ignores the sinks varies fourfold or more."""
    clips = [np.pad(answers[0], (0, extra)) for extra in range(0, 16_000, 2_000)]
    sampled = encoder(engine=engine)
    encoded = [encode(sampled, [clip])[0] for clip in clips]
    weights = [sink_weight(each) for each in encoded]
    assert max(weights) < 2 * min(weights)
    # Fewer frames become sinks when their neighbours are left out.
    assert sink_weight(full) / 3 < min(weights) <= max(weights) < 1.2 * sink_weight(full)
    assert max(len(each.bias) for each in encoded) < len(full.bias) / 5


async def test_one_word_is_heard_as_one_word(pipeline, answers):
    windows = stream_of(AudioInput(audio=clip, sample_rate=16_000) for clip in answers)
    chunks = await collect(pipeline.transcribe(Job(), windows, {"language": "en"}))
    assert [words(chunk.text) for chunk in chunks] == [words(text) for text in ANSWERS]


def test_a_second_start_does_not_look_for_the_sinks_again(answers, monkeypatch):
    (first,) = encode(encoder(), answers[:1])
    monkeypatch.delattr(sinks, "find_sinks")
    (second,) = encode(encoder(), answers[:1])
    np.testing.assert_array_equal(second.states, first.states)
