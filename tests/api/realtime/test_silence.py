"""Silences: how long `semantic_vad` waits in one, and the idle timeout."""

import numpy as np
import pytest

from omni_ray.api.realtime.jobs import TranscribeRequest
from tests.api.realtime.ledger import audio_input
from tests.api.realtime.machine import Machine, ending
from tests.api.realtime.test_turns import OMNI
from tests.support import tone


def semantic(**more):
    return Machine(settings=audio_input(turn_detection={"type": "semantic_vad", **more}))


def idle(*spec, **more):
    return Machine(*spec, settings=audio_input(turn_detection={"idle_timeout_ms": 3000, **more}))


@pytest.mark.parametrize(("kind", "turns"), [("semantic_vad", 1), ("server_vad", 2)])
def test_a_pause_in_mid_sentence(kind, turns):
    machine = Machine(settings=audio_input(turn_detection={"type": kind}))
    machine.speak("My number is", 1, silence=0.9)
    machine.speak("My number is 555 0100 234.", 1, silence=2.5)
    assert len(machine.of("committed")) == turns


@pytest.mark.parametrize(("eagerness", "ms"), [("low", 8000), ("auto", 4000), ("high", 2000)])
def test_eagerness_is_the_longest_wait(eagerness, ms):
    machine = semantic(eagerness=eagerness)
    machine.speak("I would like to order the", 1, silence=9)
    assert machine.of("speech_stopped")[0]["audio_end_ms"] == pytest.approx(1000 + ms, abs=120)


def test_a_recording_sent_at_once_has_the_turns_of_a_live_one():
    machine = semantic()
    piece = np.concatenate([tone(1, 24_000), np.zeros(36_000)])
    machine.append(np.tile(piece, 3))
    for text in ("Send it to the", "Send it to the office.", "Thank you."):
        assert not machine.session.ready
        machine.deliver(machine.jobs(TranscribeRequest)[-1], {"text": text}, end=True)
    said = [event["transcript"] for event in machine.of("completed")]
    assert said == ["Send it to the office.", "Thank you."]


def test_a_live_caller_is_not_held_up_by_a_slow_transcript():
    machine = semantic()
    machine.talk()
    for _ in range(10):
        machine.now += 0.1
        machine.silence(0.1)
        assert machine.session.ready
    machine.talk()
    assert not machine.of("speech_stopped")


@pytest.mark.parametrize("text", ["I would like the", None])
def test_the_clock_ends_a_turn_if_the_audio_stops_or_no_transcript_comes(text):
    machine = semantic()
    machine.talk()
    machine.silence(0.3)
    if text:
        machine.transcribe(text)
    assert machine.wait(3.5) == []
    assert machine.wait(1)[0]["type"].endswith("speech_stopped")


@pytest.mark.parametrize(("said", "ends"), [("Okay", True), ("Um", False), ("Okay, so", False)])
def test_a_bare_yes_to_a_question_is_not_kept_waiting(said, ends):
    machine = semantic()
    machine.write("Shall I book it?", "assistant")
    machine.speak(said, 0.4, silence=0.6)
    assert bool(machine.of("speech_stopped")) == ends


def test_a_change_to_server_vad_in_a_pause_leaves_no_timer():
    machine = semantic()
    machine.speak("I would like the", 0.5, silence=0.3)
    machine.update(**audio_input(turn_detection={"type": "server_vad"}))
    assert machine.wait(10) == []
    assert machine.silence(0.3)[0]["type"].endswith("speech_stopped")


@pytest.mark.parametrize("spec", [(), (OMNI,)])
def test_silence_after_an_answer_is_committed_and_prompted(spec):
    machine = idle(*spec)
    machine.speak("Hello.", 0.5)
    machine.answer("Hi there you")
    assert machine.speak("", 0, silence=5.8) == []
    triggered, committed, *_ = machine.speak("", 0, silence=0.5)
    assert triggered["type"] == "input_audio_buffer.timeout_triggered"
    assert triggered["audio_end_ms"] - triggered["audio_start_ms"] == pytest.approx(3000, abs=120)
    assert committed["item_id"] == triggered["item_id"]
    assert "silent" in str(machine.prompt[-1])
    machine.answer("Anyone?")
    assert machine.order[-2:] == [triggered["item_id"], machine.last.item_id]
    machine.speak("", 0, silence=4.2)
    assert len(machine.of("timeout_triggered")) == 2


def test_the_config_can_word_the_prompt():
    settings = audio_input(turn_detection={"idle_timeout_ms": 1000})
    machine = Machine(settings=settings, args={"idle_prompt": "Still there?"})
    machine.speak("", 0, silence=1.2)
    assert [job.request.text for job in machine.session.jobs] == ["Still there?"]


def test_a_client_that_sends_no_audio_times_out_once():
    machine = idle(create_response=False)
    machine.write("Hello.")
    assert machine.wait(2.9) == []
    assert machine.wait(0.2)[0]["type"].endswith("timeout_triggered")
    machine.transcribe("")
    assert machine.wait(100) == [] and not machine.replies


def test_speech_typing_and_a_tool_call_each_put_the_timeout_off():
    machine = idle()
    machine.speak("", 0, silence=2.5)
    machine.speak("", 0.5, silence=2.5)
    machine.write("Look it up.")
    machine.speak("", 0, silence=2.5)
    machine.respond()
    machine.deliver(machine.reply_job, ending(tool_calls=[{"name": "f"}]), end=True)
    machine.speak("", 0, silence=6)
    assert not machine.of("timeout_triggered")
