"""Diarization below the API, with real weights and two of Piper's voices."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from omni_ray.config import Args
from omni_ray.errors import InvalidRequest
from omni_ray.in_process import load_pipeline
from omni_ray.media.recording import Recording
from omni_ray.media.resample import resampled
from omni_ray.messages import TranscribeOptions
from omni_ray.pipeline import Job, Pipeline
from omni_ray.pipeline.speakers import KnownSpeaker, find_speakers, transcribe_speakers
from omni_ray.speakers.turns import SpeakerTurn
from tests.scripted import Mortal, collect
from tests.support import SENTENCES, VOICES, samples, tone

RATE = 16_000
POOL = ThreadPoolExecutor(1)


@pytest.fixture(scope="module")
def said(api):
    """Two sentences in each voice, in turn."""
    clips = [samples(api.say(SENTENCES[n], voice=VOICES[n % 2])) for n in range(4)]
    return [resampled(audio, rate, RATE) for audio, rate in clips]


def recorded(*parts, rate=RATE):
    recording = Recording(rate)
    recording.append(resampled(np.concatenate(parts), RATE, rate))
    return recording


async def turns_of(pipeline, recording, known=()):
    (turns,) = await find_speakers(pipeline, Job(), [recording], known, POOL)
    return turns


@pytest.mark.parametrize(("rate", "gain"), [(RATE, 1), (8000, 0.05)])
async def test_each_turn_lies_within_its_speakers_sentence(pipeline, said, rate, gain):
    parts = [said[0], said[1], said[2] * gain, said[3]]
    turns = await turns_of(pipeline, recorded(*parts, rate=rate))
    edges = np.cumsum([len(part) / RATE for part in parts])
    heard = set()
    for turn in turns:
        first, last = np.searchsorted(edges, [turn.start + 0.1, turn.end - 0.2])
        assert last <= first and turn.speaker == "AB"[first % 2]
        heard.add(first)
    assert heard == {0, 1, 2, 3}


async def test_a_reference_names_its_own_voice_and_no_other(pipeline, said):
    known = [KnownSpeaker("John", recorded(said[1], rate=44_100))]
    for audio, name in ((said[3], "John"), (said[0], "A")):
        assert {turn.speaker for turn in await turns_of(pipeline, recorded(audio), known)} == {name}


@pytest.mark.parametrize("audio", [np.zeros(0), np.zeros(3 * RATE), tone(3)], ids=range(3))
async def test_a_reference_without_speech_is_refused(pipeline, said, audio):
    with pytest.raises(InvalidRequest, match="no speech") as refusal:
        await turns_of(pipeline, recorded(said[0]), [KnownSpeaker("Ann", recorded(audio))])
    assert refusal.value.param.startswith("known_speaker_references")


async def test_the_encoders_death_changes_nothing(pipeline, said, monkeypatch):
    monkeypatch.setattr("omni_ray.speakers.cells.BLOCK_SECONDS", 4)
    encoder = Mortal(pipeline.stages["encoder"], [1, 1])
    mortal, recording = Pipeline(pipeline.specs, {"encoder": encoder}), recorded(*said)
    assert await turns_of(mortal, recording) == await turns_of(pipeline, recording)
    assert not encoder.lifetimes


async def test_a_model_without_word_times_gets_a_window_for_each_turn(tiny_asr, said):
    pipeline = load_pipeline(Args(asr=str(tiny_asr.folders["makers"])))
    recording = recorded(said[0][: 2 * RATE], said[1][: 2 * RATE])
    assert {turn.speaker for turn in await turns_of(pipeline, recording)} == {"A", "B"}
    turns = [SpeakerTurn(0.5, 2, "A"), SpeakerTurn(2, 2.8, "B"), SpeakerTurn(2.8, 3.7, "A")]
    chunks = transcribe_speakers(pipeline, Job(seed=0), recording, turns, TranscribeOptions(), POOL)
    found = await collect(chunks)
    assert [SpeakerTurn(round(c.start, 1), round(c.end, 1), c.speaker) for c in found] == turns
