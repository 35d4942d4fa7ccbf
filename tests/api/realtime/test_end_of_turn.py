"""How long `semantic_vad` lets a pause last, by what was said and how it sounded."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.api.realtime.input.end_of_turn_words import Opening, opening
from omni_ray.api.realtime.jobs import TranscribeRequest, TurnEndRequest
from omni_ray.errors import OmniError
from omni_ray.messages import TurnEndChunk
from tests.api.realtime.ledger import audio_input
from tests.api.realtime.machine import Machine
from tests.support import tone

CLEAR, LIKELY, DOUBTFUL, UNLIKELY, UNFINISHED = 250, 500, 1200, 2000, 4000
SURE, UNSURE = {"stop": 0.98, "more": 0.002}, {"stop": 0.6, "more": 0.08}


def paused(args=None, voice=None, **detection):
    """A caller has spoken for a second, and has just fallen silent."""
    settings = audio_input(turn_detection={"type": "semantic_vad", **detection})
    machine = Machine(settings=settings, args=args)
    machine.append(tone(1, 24_000) if voice is None else voice)
    machine.silence(0.16)
    return machine


def silence_until_the_end(machine):
    while not machine.of("speech_stopped"):
        machine.now += 0.032
        machine.silence(0.032)
    return pytest.approx(machine.of("speech_stopped")[0]["audio_end_ms"] - 1000, abs=80)


def wait_after(machine, text, **fields):
    machine.deliver(machine.jobs(TranscribeRequest)[-1], {"text": text, **fields}, end=True)
    return silence_until_the_end(machine)


@pytest.mark.parametrize(
    ("text", "fields", "wait"),
    [
        ("Yes.", {"ending": SURE}, CLEAR),
        ("What is this charge for?", {"ending": SURE}, CLEAR),
        ("I want a table.", {"ending": {"stop": 0.87, "more": 0.03}}, LIKELY),
        ("I want a table.", {"ending": UNSURE}, DOUBTFUL),
        ("I want a table", {"ending": {"stop": 0.1, "more": 0.5}}, UNLIKELY),
        ("My number is.", {"ending": SURE}, UNFINISHED),
        ("", {}, DOUBTFUL),
        ("...", {}, DOUBTFUL),
        # From a model that gives only text.
        ('He said "no."', {}, LIKELY),
        ("I want a table", {}, UNLIKELY),
        ("i want a table", {}, DOUBTFUL),
        ("I WANT A TABLE", {}, DOUBTFUL),
        ("我想买iPhone手机", {"language": "zh"}, DOUBTFUL),
        ("I want a table...", {}, UNLIKELY),
        ("When I open it,", {}, UNLIKELY),
        ("Um.", {}, UNFINISHED),
        ("我想订一张桌子。", {"language": "zh"}, LIKELY),
        ("予約したいんですが、", {"language": "ja"}, UNLIKELY),
        ("我想订一张桌子", {"language": "zh", "ending": {"stop": 0.04, "more": 0.01}}, LIKELY),
        ("मुझे मदद चाहिए।", {"language": "hi"}, LIKELY),
        ("Rufen Sie mich an.", {"language": "de"}, LIKELY),
        ("Ich nehme Pizza und", {"language": "de"}, UNFINISHED),
    ],
)
def test_the_wait_is_graded(text, fields, wait):
    assert wait_after(paused(), text, **fields) == wait


def test_a_voice_that_trails_off_has_finished():
    voice = tone(1, 24_000) * np.repeat([2, 0.4], [19_200, 4800])
    assert wait_after(paused(voice=voice), "I want a table.", ending=UNSURE) == LIKELY


@pytest.mark.parametrize(
    ("detection", "ending", "wait"),
    [
        ({"eagerness": "high"}, {"stop": 0.8, "more": 0.045}, LIKELY),
        ({"eagerness": "medium"}, {"stop": 0.8, "more": 0.045}, DOUBTFUL),
        ({"eagerness": "low"}, {"stop": 0.8, "more": 0.045}, 2 * DOUBTFUL),
        ({"silence_duration_ms": 1600}, SURE, 800),
        ({"silence_duration_ms": 1600}, UNSURE, 1600),
        ({"silence_duration_ms": 9000, "eagerness": "high"}, SURE, 2000),
    ],
)
def test_settings_shift_the_grades(detection, ending, wait):
    assert wait_after(paused(**detection), "I want a table.", ending=ending) == wait


def test_a_failed_transcript_waits_as_server_vad_does():
    machine = paused()
    machine.deliver(machine.jobs(TranscribeRequest)[-1], error=OmniError("the thinker is down"))
    assert silence_until_the_end(machine) == LIKELY


@pytest.mark.parametrize(
    ("probability", "wait"), [(0.99, LIKELY), (0.01, DOUBTFUL), (None, LIKELY)]
)
def test_the_turn_detector_is_awaited_and_weighed(probability, wait):
    machine = paused({"turn_detector": "unused"})
    machine.deliver(machine.jobs(TranscribeRequest)[-1], {"text": "A table."}, end=True)
    (job,) = machine.jobs(TurnEndRequest)
    if probability is None:
        job.error = OmniError("it failed")
    else:
        job.chunks.append(TurnEndChunk(offset=0, probability=probability))
    job.done = True
    assert silence_until_the_end(machine) == wait


def test_digits_answer_the_last_question():
    machine = Machine(settings=audio_input(turn_detection={"type": "semantic_vad"}))
    machine.write("What is your phone number?", "assistant")
    machine.talk(1)
    machine.silence(0.16)
    assert wait_after(machine, "415.", ending=SURE) == UNFINISHED


OPENINGS = {
    Opening.SURELY: (
        *("my number is", "The address is...", "Ummm,", "UM", "A pizza and.", "Hello. I\u2019m"),
        *("My number is 415-555.", "Call me on two one two", "The card number is 4242 4242."),
        *("I think they're.", "Tomorrow we'll", "Can I speak to Mrs."),
    ),
    Opening.MAYBE: (
        *("I'd like to.", "Can I get?", "Do you have?", "What about?", "Thanks. Well.", "So"),
        *("Let me see.", "Is there?", "My number is 555-2671.", "I am away until."),
    ),
    Opening.NONE: (
        *("Yes.", "No", "Tuesday", "Bye.", "Uh-huh.", "Yes, it is.", "I think so.", "Plan A."),
        *("Who am I speaking to?", "What's it for?", "Tell me where the shop is.", "Hold on."),
        *("My number is (415) 555-2671.", "The zip code is 94110.", "In 2024.", "Thank you."),
    ),
}


@pytest.mark.parametrize("kind", OPENINGS)
def test_last_words(kind):
    assert [text for text in OPENINGS[kind] if opening(text, "en") != kind] == []


@given(st.text(), st.sampled_from(["en", "ja", "xx"]))
def test_any_text_can_be_judged(text, language):
    assert opening(text, language, text) in Opening
    assert opening(f"{text} and", "en") == Opening.SURELY
