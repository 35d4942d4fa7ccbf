"""Speakers, through the transcription route, with two of Piper's voices."""

import base64
import re

import numpy as np
import pytest
import soxr
from openai.types.audio import TranscriptionDiarized, TranscriptionTextSegmentEvent

from tests.support import SENTENCES, VOICES, error_of, samples, sound_file, wer

RATE = 24_000
TURNS = [0, 1, 0]
DIARIZED = {"response_format": "diarized_json"}


def data_url(clip):
    return "data:audio/wav;base64," + base64.b64encode(clip).decode()


@pytest.fixture(scope="module")
def talk(api):
    said = [api.say(SENTENCES[n], voice=VOICES[voice]) for n, voice in enumerate(TURNS)]
    parts = [np.r_[samples(clip)[0], np.zeros(RATE // 3)] for clip in said]
    return sound_file(np.concatenate(parts), RATE)


def post(api, clip, **fields):
    return api.http.post("/v1/audio/transcriptions", files={"file": clip}, data=fields)


def test_diarized_json_and_its_stream_agree(api, talk):
    result = TranscriptionDiarized.model_validate(post(api, talk, **DIARIZED).json())
    assert [segment.speaker for segment in result.segments] == ["A", "B", "A"]
    assert all(wer(SENTENCES[n], s.text) < 0.3 for n, s in enumerate(result.segments))
    assert " ".join(segment.text for segment in result.segments) == result.text

    *events, done = api.hear(talk, stream=True, chunking_strategy="auto", **DIARIZED)
    deltas, segments = events[::2], events[1::2]
    assert all(isinstance(event, TranscriptionTextSegmentEvent) for event in segments)
    assert [s.model_dump() for s in segments] == [s.model_dump() for s in result.segments]
    assert [delta.segment_id for delta in deltas] == [segment.id for segment in segments]
    assert "".join(delta.delta for delta in deltas) == done.text == result.text


def test_a_known_speaker_has_their_name_in_subtitles(api, talk):
    voice = samples(api.say(" ".join(SENTENCES[4:7]), voice=VOICES[1]))[0]
    # As a recorder saves it, this is more than all of a form's text may be.
    clip = sound_file(np.outer(soxr.resample(voice, RATE, 96_000), [1, 1]), 96_000, subtype="FLOAT")
    assert len(data_url(clip)) > 5_000_000
    known = {"known_speaker_names": ["The\nagent"], "known_speaker_references": [data_url(clip)]}
    cues = api.hear(talk, response_format="vtt", **known)
    assert re.findall("<v (.*?)>", cues) == ["A", "The agent", "A"]


def test_references_may_be_uploaded_as_files(api, talk):
    first, second = (api.say(" ".join(SENTENCES[4:6]), voice=voice) for voice in VOICES[:2])
    form = [
        ("known_speaker_references[]", ("agent.wav", second)),
        ("file", ("talk.wav", talk)),
        ("known_speaker_references[]", (None, data_url(first))),
    ]
    fields = {"known_speaker_names[]": ["agent", "caller"], **DIARIZED}
    segments = api.http.post("/v1/audio/transcriptions", files=form, data=fields).json()["segments"]
    assert [segment["speaker"] for segment in segments] == ["caller", "agent", "caller"]


def test_a_reference_without_a_name_is_not_ignored(api, talk):
    reply = post(api, talk, known_speaker_references=data_url(talk))
    assert error_of(reply) == (400, "known_speaker_references")


def test_the_diarizing_model_names_speakers_in_json_and_diarize_does_in_text(api, talk):
    segments = post(api, talk, model="gpt-4o-transcribe-diarize").json()["segments"]
    lines = post(api, talk, response_format="text", diarize="true").text.splitlines()
    assert lines == [f"{segment['speaker']}: {segment['text']}" for segment in segments]
    assert len(lines) == len(TURNS)


def test_silence_has_no_speakers(api):
    result = api.hear(sound_file(np.zeros(RATE), RATE), **DIARIZED)
    assert (result.text, result.segments) == ("", [])


@pytest.mark.parametrize(
    ("names", "references", "param"),
    [
        (["a"], [], "known_speaker_references"),
        (["a"] * 5, ["AAAA"] * 4, "known_speaker_names"),
        (["a" * 65], ["AAAA"], "known_speaker_names[0]"),
        (["a"], ["data:audio/wav;base64,AAAA"], "known_speaker_references[0]"),
        (["a"], ["speaker.wav"], "known_speaker_references[0]"),
        (["a"], [data_url(sound_file(np.zeros(3 * RATE), RATE))], "known_speaker_references[0]"),
    ],
    ids=range(6),
)
def test_a_bad_known_speaker_is_named(api, talk, names, references, param):
    known = {"known_speaker_names[]": names, "known_speaker_references[]": references}
    assert error_of(post(api, talk, **DIARIZED, **known)) == (400, param)
