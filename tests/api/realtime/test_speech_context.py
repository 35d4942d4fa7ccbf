"""What one turn hands to the next: the call's language, the audio before a pause, and its place."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.precision import PIPER_RATE, speak
from omni_ray.api.realtime.jobs import TranscribeRequest
from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from omni_ray.media.raw import pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.messages import TranscribeOptions
from omni_ray.pipeline import Job
from omni_ray.pipeline.call_turn import TurnContext, TurnTranscriber
from omni_ray.pipeline.transcripts import collect_text
from tests.api.realtime.ledger import audio_input, b64
from tests.api.realtime.machine import Machine
from tests.scripted import SPEC, Stages
from tests.support import TTS, VOICES, tone, words

LANGUAGES = {"en": "english", "de": "german", "ja": "japanese"}
POLYGLOT = replace(SPEC, audio_input=replace(SPEC.audio_input, languages=LANGUAGES))
ENGLISH = TurnContext(("en",), settled=True)
STEPS = ("turn", "turn", "turn", "pause", "item", "commit", "delete", "finish")
PHRASE = "I would like to book a table for this evening."


def listener(**fields):
    return Machine(POLYGLOT, {"type": "transcription", **audio_input(**fields)})


def start_turn(machine):
    machine.talk()
    machine.silence()
    return machine.jobs(TranscribeRequest)[-1]


def heard(language, probability, seconds, text="Words."):
    return {"text": text, "language": language, "language_probability": probability, "end": seconds}


def transcribed(pipeline, clip, context, **options):
    with ThreadPoolExecutor(1) as pool:
        transcriber = TurnTranscriber(pipeline, Job(seed=0), pool, context)
        chunks = transcriber.transcribe(clip, TranscribeOptions(**options))
        return asyncio.run(collect_text(chunks))


@pytest.fixture(scope="module")
def spoken(api):
    return lambda text: api.say(text, "pcm", sample_rate=16_000)


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        ([], TurnContext()),
        ([("ja", 0.3, 1)], TurnContext()),
        ([("en", 0.7, 1)], TurnContext(("en",))),
        ([("en", 0.9, 1), ("de", 0.99, 3)], TurnContext(("de",), settled=True)),
        ([("en", 0.9, 5), ("en", None, 1)], ENGLISH),
        ([("en", 0.9, 5), ("de", 0.9, 5)], TurnContext(("de",), settled=True)),
    ],
)
def test_the_call_follows_its_turns_language(turns, expected):
    machine = listener()
    for turn in turns:
        machine.deliver(start_turn(machine), heard(*turn), end=True)
    assert replace(start_turn(machine).request.context, lead_in=b"") == expected


@pytest.mark.parametrize(
    ("session", "voice", "languages"),
    [
        ({}, "plain", ("en",)),
        ({"instructions": "Sei kurz."}, "plain", ()),
        ({}, "de_DE-thorsten-medium", ("de",)),
        ({}, "xx_XX-unknown", ()),
        (audio_input(transcription={"languages": ["ja", "de-AT"]}), "plain", ("ja", "de")),
    ],
)
def test_the_settings_suggest_the_first_turns_language(session, voice, languages):
    machine = Machine(replace(POLYGLOT, voices=(voice,)), session)
    assert start_turn(machine).request.context == TurnContext(languages)


@pytest.mark.parametrize(
    ("context", "asked", "text", "probability", "used"),
    [
        (ENGLISH, None, "Bye.", 0.99, ["en"]),
        (ENGLISH, None, PHRASE, 0.6, [None, "en"]),
        (ENGLISH, None, PHRASE, 0.9, [None]),
        (ENGLISH, None, PHRASE, None, [None]),
        (ENGLISH, "de", "Bye.", 0.99, ["de"]),
        (TurnContext(("en",)), None, "Bye.", 0.3, [None, "en"]),
        (TurnContext(("en",)), None, "Bye.", 0.9, [None]),
        (TurnContext(("en", "ja")), None, "Bye.", 0.3, [None]),
        (TurnContext(), None, "Bye.", 0.3, [None]),
    ],
)
def test_only_a_clear_phrase_changes_the_language(spoken, context, asked, text, probability, used):
    async def hears_japanese(call):
        language = call.request.get("language") or "ja"
        async for _ in call.inputs:
            chunk = heard(language, probability, len(clip) / 32_000, language)
            yield {"offset": 0, "consumed": 1, **chunk}

    clip, stages = spoken(text), Stages(spec=POLYGLOT, thinker=hears_japanese)
    assert transcribed(stages.pipeline, clip, context, language=asked) == (used[-1] or "ja")
    assert [call.request.get("language") for call in stages.scripts["thinker"].calls] == used


def test_a_word_that_ran_before_the_language_was_known_is_heard_again():
    machine = listener()
    first, second = start_turn(machine), start_turn(machine)
    machine.deliver(second, heard("ja", 0.4, 1, "タイ"), end=True)
    machine.deliver(first, heard("en", 0.99, 5, "That is all for today."), end=True)
    (again,) = machine.jobs(TranscribeRequest)
    assert again.request.context.languages == ("en",)
    machine.deliver(again, heard("en", None, 1, "Bye."), end=True)
    assert [event["delta"] for event in machine.of("delta")] == ["That is all for today.", "Bye."]


def test_whisper_hears_bye_in_english(pipeline):
    """The clip is near the edge of what Whisper can hear, so it is made in float32."""
    piper = load_pipeline(Args(tts={"model": TTS, "precision": "float32"}))
    clip = pack(resampled(speak(piper, "Bye.", VOICES[0], seed=1), PIPER_RATE, 16_000))
    for context in (ENGLISH, TurnContext(("en",))):
        assert words(transcribed(pipeline, clip, context)) in (["bye"], ["by"], ["buy"])


@pytest.mark.parametrize(
    ("before", "phrase"),
    [
        ("The committee will meet again on", "Thursday morning."),
        ("Thank you very much.", "Thank you very much."),
        ("I would like a table for two people.", None),
    ],
)
def test_a_lead_in_adds_no_word_to_a_turn_and_takes_none(pipeline, spoken, before, phrase):
    noise = pack(np.random.default_rng(0).normal(0, 0.05, 16_000).astype(np.float32))
    clip = pack(np.pad(unpack(spoken(phrase)), (4800, 0))) if phrase else noise
    text = transcribed(pipeline, clip, replace(ENGLISH, lead_in=spoken(before)))
    assert words(text) == words(phrase or "")


@pytest.mark.parametrize(
    ("together", "text"),
    [
        (" Their father, Ephraim and Menace.", "Ephraim and Menace."),
        (" Their father.", "that from in menace"),
    ],
)
def test_a_phrase_is_heard_again_after_its_lead_in(spoken, together, text):
    async def thinker(call):
        async for _ in call.inputs:
            chunk = heard("en", None, 1, next(texts))
            yield {"offset": 0, "consumed": 1, **chunk}

    texts, clip = iter([" that from in menace", together]), spoken("Good morning.")
    context = replace(ENGLISH, lead_in=clip)
    assert transcribed(Stages(thinker=thinker).pipeline, clip, context) == text


def test_the_lead_in_is_short_and_ends_with_a_long_silence_or_an_answer():
    machine = Machine()
    machine.talk(9)
    machine.silence()
    machine.transcribe("Hello.")
    job = start_turn(machine)
    assert len(job.request.context.lead_in) == 6 * 32_000
    machine.deliver(job, {"text": "Are you there?"}, end=True)
    machine.answer("Yes.")
    machine.now += 2
    job = start_turn(machine)
    assert not job.request.context.lead_in
    machine.deliver(job, {"text": "Good."}, end=True)
    machine.now += 4
    assert not start_turn(machine).request.context.lead_in


def test_a_fifth_turn_keeps_its_draft_running():
    machine = listener()
    for _ in range(4):
        start_turn(machine)
    machine.talk()
    machine.silence(0.2)
    machine.deliver(draft := machine.jobs(TranscribeRequest)[-1], {"text": "Five."})
    machine.silence()
    assert len(machine.of("committed")) == 5 and draft in machine.session.jobs


@settings(max_examples=20)
@given(st.lists(st.sampled_from(STEPS), min_size=8, max_size=20))
def test_a_job_that_has_left_the_list_never_returns(steps):
    """The driver would run it again, and add its chunks to those of the first run."""
    machine, listed, dropped = listener(), set(), set()
    audio = {"type": "input_audio", "audio": b64(pack(tone(0.2, 24_000)))}
    item = {"type": "message", "role": "user", "content": [audio, audio]}
    actions = {
        "pause": [machine.talk, lambda: machine.silence(0.2)],
        "turn": [machine.talk, lambda: machine.silence(0.2), machine.silence],
        "item": [lambda: machine.send("conversation.item.create", item=item)],
        "commit": [lambda: machine.send("input_audio_buffer.commit")],
        "delete": [
            lambda: machine.send("conversation.item.delete", item_id=[*machine.order, "x"][0])
        ],
        "finish": [lambda: machine.session.jobs and machine.transcribe("Words.")],
    }
    for action in (action for step in steps for action in actions[step]):
        action()
        jobs = set(machine.session.jobs)
        assert not jobs & dropped
        dropped |= listed - jobs
        listed = jobs
