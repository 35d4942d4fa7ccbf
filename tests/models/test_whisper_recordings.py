"""Whisper, with real weights, on recordings that it gets wrong without the gateway's checks."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from omni_ray.media.raw import unpack
from omni_ray.media.recording import Recording
from omni_ray.media.windows import DEFAULT_CHUNKING, Chunking, windows
from omni_ray.pipeline import Job, Pipeline
from omni_ray.pipeline.transcripts import joined_text
from omni_ray.runtime.streams import stream_of
from tests.media.recordings import RATE, hiss, music
from tests.scripted import Mortal, collect
from tests.support import SENTENCES, VOICES, wer, words

EVERYTHING = Chunking(threshold=0)  # as when a real band or dog gets past the VAD


@pytest.fixture(scope="module")
def say(api):
    def say(text):
        audio = unpack(api.say(text, "pcm", voice=VOICES[0], sample_rate=RATE))
        return np.pad(audio, (0, RATE // 2))

    return say


@pytest.fixture(scope="module")
def sentences(say):
    return np.concatenate([say(text) for text in SENTENCES[:2]])


def windows_in(audio, chunking=DEFAULT_CHUNKING):
    with closing(Recording(RATE)) as recording:
        recording.append(audio)
        return [window for step in windows(recording, 30, chunking) for window in step]


async def transcribe(pipeline, found, **options):
    return await collect(pipeline.transcribe(Job(seed=1), stream_of(found), options))


async def unchecked_text(pipeline, found, **options):
    found = [replace(window, speech=None) for window in found]
    return joined_text(await transcribe(pipeline, found, **options))


def howls():
    time = np.linspace(0, 1, RATE // 3)
    phase = 2 * np.pi * np.cumsum(450 + 180 * np.sin(np.pi * time)) / RATE
    howl = sum(np.sin(n * phase) / n**2 for n in range(1, 8)) * np.sin(np.pi * time) / 5
    return np.tile(np.pad(howl, RATE // 4), 2).astype("f4")


@pytest.mark.parametrize(("sound", "prompt"), [(music(4), "Acme, Kubernetes"), (howls(), "")])
async def test_a_sound_has_no_words(pipeline, sound, prompt):
    found = windows_in(sound, EVERYTHING)
    assert await unchecked_text(pipeline, found, prompt=prompt)
    assert not joined_text(await transcribe(pipeline, found, prompt=prompt))


@pytest.mark.parametrize(("text", "prompt"), [("Thank you.", ""), ("Yes.", "Acme, Kubernetes")])
async def test_a_quiet_word_over_music_is_kept(pipeline, say, text, prompt):
    word = np.pad(say(text), RATE)
    audio = (word + music(5)[: len(word)] + hiss(5, 0.01)[: len(word)]) / 50
    chunks = await transcribe(pipeline, windows_in(audio), prompt=prompt)
    assert words(joined_text(chunks)) == words(text)


async def test_a_sentence_in_the_prompt_is_kept_and_survives_crashes(pipeline, sentences):
    found, said = windows_in(sentences), " ".join(SENTENCES[:2])
    assert wer(said, await unchecked_text(pipeline, found, prompt=SENTENCES[0])) > 0.4
    stages = {name: Mortal(pipeline.stages[name], [0, 1, 1]) for name in ("encoder", "thinker")}
    options = {"prompt": SENTENCES[0], "words": True, "logprobs": True}
    chunks = await transcribe(Pipeline(pipeline.specs, stages), found, **options)
    assert wer(said, joined_text(chunks)) < 0.1
    times = [word.start for chunk in chunks for word in chunk.words]
    assert times == sorted(times)
    for chunk in chunks:
        assert "".join(word.word for word in chunk.words) == chunk.text
        assert len(chunk.logprobs) == len(chunk.tokens)


async def test_a_prompt_steers_spelling(pipeline, say):
    found = windows_in(say("We met Katherine at the station."))
    assert "Kathryn" in joined_text(await transcribe(pipeline, found, prompt="Kathryn, Acme"))


async def test_the_language_is_one_of_the_shortlist(pipeline, say):
    (chunk,) = await transcribe(pipeline, windows_in(say("Okay.")), languages=["de", "fr"])
    assert chunk.language in ("de", "fr")


async def test_each_utterance_of_a_doubtful_window_gets_a_language(
    pipeline, sentences, monkeypatch
):
    monkeypatch.setattr("omni_ray.models.whisper.evidence.SURE_LANGUAGE", 2)
    monkeypatch.setattr("omni_ray.pipeline.routing.reviewed", lambda once, *rest: once(*rest))
    (chunk,) = await transcribe(pipeline, windows_in(sentences))
    utterances = chunk.evidence.utterances
    assert {each.language for each in utterances} == {"en"}
    assert len({each.probability for each in utterances}) == len(utterances) >= 2
