"""Speech during an answer: what stops it, what does not, and what resumes it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omni_ray.api.realtime.input.cleaning import AudioCleaner
from omni_ray.api.realtime.jobs import ReplyRequest, TranscribeRequest
from omni_ray.errors import StageLost
from tests.api.realtime.ledger import audio_input
from tests.api.realtime.machine import WITH_TOOLS, Machine, ending, speech

REPLY = "The shop opens at nine and there is no charge for parking behind it."
QUESTION = "Shall I book it? It can be changed at any time before the day."
KINDS = ("server_vad", "semantic_vad")


def playing(text=REPLY, played=2.2, end=True, spec=WITH_TOOLS, **detection):
    machine = Machine(spec, settings=audio_input(turn_detection=detection))
    machine.speak("When is it open?", 0.5)
    machine.answer(text, end=end)
    machine.now += played
    machine.events.clear()
    return machine


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "heard",
    [
        *("Uh-huh.", "Yeah, yeah.", "Mm-hmm.", "OK, got it.", "Oh, I see.", "Yes.", "No problem."),
        *("I understand.", "That makes sense.", "Oh really?", "Fair enough.", "Okay then."),
        *("", "Woo! Woo!", "Bo, Bo, Bo!", "[dog barking]", "(coughs)", "♪", "The shop opens"),
    ],
)
def test_a_backchannel_a_noise_or_an_echo_leaves_no_trace(kind, heard):
    machine = playing(end=False, type=kind)
    job = machine.reply_job
    assert machine.speak(heard, 0.6) == []
    assert machine.session.jobs == [job]
    machine.deliver(job, ending(), end=True)
    assert machine.last.ending == ("completed", None)
    machine.now += 20
    machine.speak("Thanks.", 0.5)
    assert machine.prompt[1:] == [("assistant", REPLY), ("user", "Thanks.")]
    started, stopped = machine.of("speech_started") + machine.of("speech_stopped")
    assert stopped["audio_end_ms"] - started["audio_start_ms"] < 1500


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "heard", ["Stop.", "Wait, no.", "No.", "Yeah, but why?", "Can you spell?", "Uh-uh."]
)
def test_words_interrupt_at_the_first_probe(kind, heard):
    machine = playing(end=False, type=kind)
    assert machine.talk(0.32) == []
    (probe,) = machine.jobs(TranscribeRequest)
    assert len(probe.request.clip) / 32_000 < 0.3 + 0.33
    assert machine.transcribe(heard)[0]["type"] == "input_audio_buffer.speech_started"
    assert machine.last.ending == ("cancelled", "turn_detected")
    machine.speak(heard, 0.2)
    assert machine.prompt[1:] == [("assistant", "The shop"), ("user", heard)]
    assert len(machine.jobs(ReplyRequest)) == 1


@pytest.mark.parametrize(
    ("language", "agrees", "objects"),
    [("de", "Ja, genau.", "Moment!"), ("es", "Sí, vale.", "Espera."), ("zh", "嗯，好的。", "等")],
)
def test_the_calls_language_has_its_own_words(language, agrees, objects):
    audio = replace(WITH_TOOLS.audio_input, languages={"en": "english", language: language})
    machine = playing(spec=replace(WITH_TOOLS, audio_input=audio))
    machine.update(**audio_input(transcription={"language": language}))
    assert machine.speak(agrees, 0.6) == []
    machine.talk(0.32)
    assert machine.jobs(TranscribeRequest)[0].request.options.language == language
    assert machine.transcribe(objects)[0]["type"].endswith("speech_started")


def test_a_backchannel_can_grow_into_a_turn_which_keeps_its_start():
    machine = playing()
    assert machine.speak("Yeah.", 0.5, silence=0.2) == []
    machine.speak("Yeah. I need it today.", 1)
    (started,), (stopped,) = machine.of("speech_started"), machine.of("speech_stopped")
    assert stopped["audio_end_ms"] - started["audio_start_ms"] > 300 + 1700
    assert machine.prompt[-1] == ("user", "Yeah. I need it today.")


@pytest.mark.parametrize(
    ("played", "is_turn"), [(1, False), (3.2, True), (5, True), (8, False), (13.8, True)]
)
def test_yes_is_a_turn_just_after_a_question_or_as_the_answer_ends(played, is_turn):
    machine = playing(QUESTION, played)
    assert bool(machine.speak("Yes.", 0.4)) == is_turn
    assert not is_turn or machine.prompt[-1] == ("user", "Yes.")


def test_a_caller_may_repeat_one_of_the_choices_offered():
    machine = playing("Red wine or white wine? Both are very good here.", 5)
    machine.speak("White wine.", 0.6)
    assert machine.prompt[-1] == ("user", "White wine.")


@pytest.mark.parametrize(("logprob", "is_turn"), [(-0.2, True), (-0.8, False)])
def test_one_strange_word_counts_only_if_the_asr_is_sure(logprob, is_turn):
    assert bool(playing().speak("Then.", 0.25, logprob=logprob)) == is_turn


@pytest.mark.parametrize(("tail", "is_turn"), [("I'll hide.", False), ("Uh, wait.", True)])
def test_a_backchannels_misheard_tail_is_no_turn(tail, is_turn):
    machine = playing()
    machine.speak("Uh-huh.", 0.6, silence=0)
    assert bool(machine.speak(tail, 0.1)) == is_turn


@pytest.mark.parametrize("heard", ["Bye bye.", "Please, please.", "Tuesday. Tuesday."])
def test_a_word_said_twice_is_no_bark(heard):
    machine = playing()
    machine.speak(heard, 0.7)
    assert machine.prompt[-1] == ("user", heard)


@pytest.mark.parametrize(
    ("heard", "seconds", "is_turn"),
    [("Okay, thank you.", 1, True), ("charge for", 4, False)],
)
def test_a_reply_that_outlasts_the_answer_is_a_turn_and_an_echo_is_not(heard, seconds, is_turn):
    machine = playing(played=14 - seconds)
    assert bool(machine.speak(heard, seconds + 0.5)) == is_turn


@pytest.mark.parametrize(("heard", "event"), [("Yeah.", "timeout_triggered"), ("Stop", "started")])
def test_a_client_may_stop_sending_in_mid_word(heard, event):
    machine = playing(idle_timeout_ms=1000)
    machine.talk(0.2)
    machine.wait(1.1)
    machine.transcribe(heard)
    machine.wait(15)
    assert machine.types[0].endswith(event)


def test_a_stall_in_the_network_loses_no_speech():
    machine = playing()
    machine.speak("Yeah.", 0.4, silence=0)
    machine.wait(1.1)
    machine.speak("Yeah, but I need it today.", 1.5)
    (started,), (stopped,) = machine.of("speech_started"), machine.of("speech_stopped")
    assert stopped["audio_end_ms"] - started["audio_start_ms"] > 300 + 1900


def falsely_interrupt(machine):
    machine.talk(0.32)
    assert machine.transcribe("Let her")[0]["type"].endswith("speech_started")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("end", [True, False])
def test_a_false_alarm_resumes_from_the_last_word_heard(kind, end):
    machine = playing(end=end, type=kind)
    job = None if end else machine.reply_job
    falsely_interrupt(machine)
    cut = machine.order[1]
    machine.send("conversation.item.truncate", item_id=cut, audio_end_ms=3200)
    machine.send("response.cancel")  # as LiveKit does
    machine.speak("Uh-huh.", 0.2)
    rest = "at nine and there is no charge for parking behind it."
    assert (machine.last.text, len(machine.last.audio)) == (rest, 11 * 48_000)
    assert machine.types.index("input_audio_buffer.speech_stopped") < machine.types.index(
        "response.created"
    )
    if job:
        machine.deliver(job, ending(tool_calls=[{"name": "f"}]), end=True)
        assert machine.last.done["output"][1]["name"] == "f"
    assert machine.last.ending == ("completed", None)
    assert machine.session.jobs == []
    assert machine.retrieved(cut)["content"][0]["transcript"] == "The shop opens"


@settings(max_examples=15)
@given(st.lists(st.floats(0, 2.5), min_size=1, max_size=4), st.booleans())
def test_no_word_is_lost_or_doubled_however_often_an_answer_resumes(waits, marks):
    machine = Machine()
    machine.speak("When is it open?", 0.5)
    machine.answer(REPLY, marks=marks)
    for wait in waits:
        machine.now += wait
        falsely_interrupt(machine)
        machine.speak("", 0.1)
    assert len(machine.replies) == len(waits) + 1
    heard = [machine.retrieved(reply.item_id)["content"][0] for reply in machine.replies.values()]
    assert " ".join(part["transcript"] for part in heard).split() == REPLY.split()


def test_audio_that_was_made_after_a_false_alarm_follows_the_rest():
    machine = playing("One two three", 1.2, end=False)
    job = machine.reply_job
    falsely_interrupt(machine)
    late = speech("four", level=0.5) | {"words": [{"word": "four", "start": 3, "end": 4}]}
    assert machine.deliver(job, {"text": " four"}, late) == [] and job.paused
    machine.speak("", 0.1)
    assert machine.last.text == "two three four"
    levels = np.frombuffer(machine.last.audio, "<i2")[::24_000] / 32768
    assert levels == pytest.approx([0.25, 0.25, 0.5], abs=0.001)


def test_a_likely_interruption_frees_the_stages_once_it_is_sure():
    machine = playing(end=False)
    job = machine.reply_job
    falsely_interrupt(machine)
    assert job in machine.session.jobs
    machine.speak("Let her have it now", 0.6, silence=0)
    assert job not in machine.session.jobs


@pytest.mark.parametrize(
    ("probed", "transcript", "resumes"),
    [("Whoa there.", "Wow.", True), ("Hold.", "Hold.", False), ("", "Help!", False)],
)
def test_the_turns_own_transcript_settles_a_doubt(probed, transcript, resumes):
    machine = playing()
    falsely_interrupt(machine)
    machine.silence(0.7)
    while jobs := machine.jobs(TranscribeRequest):
        text = probed if jobs[-1].request.options.prompt else transcript
        machine.deliver(jobs[-1], {"text": text}, end=True)
    assert machine.last.text.endswith("behind it.") == resumes
    assert bool(machine.jobs(ReplyRequest)) != resumes


def test_an_echo_whose_start_is_misheard_is_not_answered():
    machine = playing(played=5)
    machine.speak("Hoping that nine and", 1, silence=0)
    machine.speak("Hop opens at nine and", 0.5)
    assert machine.last.text.endswith("behind it.") and not machine.jobs(ReplyRequest)


@pytest.mark.parametrize(("seconds", "stops"), [(0.28, False), (0.5, True)])
def test_one_strange_word_waits_for_a_second_probe_only_if_there_is_time(seconds, stops):
    machine = playing()
    machine.talk(seconds)
    assert bool(machine.transcribe("Act")) == stops


def test_the_rest_of_a_cancelled_echo_is_not_answered(monkeypatch):
    monkeypatch.setattr(AudioCleaner, "echo_found", True)
    machine = playing()
    falsely_interrupt(machine)
    machine.silence(0.7)
    while jobs := machine.jobs(TranscribeRequest):
        text = "Let her" if jobs[-1].request.options.prompt else "opens."
        machine.deliver(jobs[-1], {"text": text}, end=True)
    assert machine.last.text.endswith("behind it.") and not machine.jobs(ReplyRequest)


def test_a_slow_probe_stops_the_answer_and_may_still_resume_it():
    machine = playing()
    machine.talk(0.32)
    assert machine.wait(1.4) == []
    assert machine.wait(0.2)[0]["type"].endswith("speech_started")
    machine.speak("Mm-hmm.", 0.1)
    assert machine.last.text.endswith("behind it.") and len(machine.replies) == 2


def test_with_no_asr_any_voice_interrupts():
    machine = playing()
    machine.talk(0.32)
    events = machine.deliver(machine.jobs(TranscribeRequest)[0], error=StageLost("gone"))
    assert events[0]["type"].endswith("speech_started")


def test_a_long_noise_costs_few_short_probes():
    machine, clips = playing("word " * 40), []
    for _ in range(200):
        machine.talk(0.1)
        if probes := machine.jobs(TranscribeRequest):
            clips.append(len(probes[0].request.clip) / 32_000)
            machine.transcribe("")
    assert not machine.events and len(clips) < 45 and max(clips) <= 2


def test_audio_that_runs_ahead_waits_for_its_probe():
    machine = playing()
    machine.talk(5)
    assert not machine.session.ready and machine.session.has_audio
    machine.transcribe("Stop.")
    assert machine.session.ready and not machine.session.has_audio


@pytest.mark.parametrize(
    ("config", "session", "at_once"),
    [("words", "voice", True), ("voice", None, True), ("voice", "words", False)],
)
def test_the_old_behaviour_is_a_setting(config, session, at_once):
    settings = audio_input(turn_detection={"barge_in": session})
    machine = Machine(settings=settings, args={"barge_in": config})
    machine.speak("When is it open?", 0.5)
    machine.answer(REPLY)
    assert bool(machine.talk(0.1)) == at_once


def test_a_client_that_interrupts_by_itself_is_told_of_any_voice():
    assert playing(interrupt_response=False).talk(0.1)[0]["type"].endswith("speech_started")
