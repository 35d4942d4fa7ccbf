"""Barge-in, cancel and truncate: the next reply knows only what was heard."""

import pytest

from omni_ray.errors import StageLost
from tests.api.realtime.ledger import audio_input, message
from tests.api.realtime.machine import Machine, ending, speech

REPLY = "One two three four five six."


@pytest.fixture
def machine():
    machine = Machine(args={"barge_in": "voice"})  # test_barge_in.py has the default
    machine.turn("Count.")
    return machine


def truncate(machine, ms):
    item_id = machine.order[1]
    return machine.send("conversation.item.truncate", item_id=item_id, audio_end_ms=ms)[-1]


def known(machine):
    return machine.retrieved(machine.order[1])["content"][0]["transcript"]


def test_speech_stops_a_reply_and_nothing_of_it_follows(machine):
    job, reply = machine.reply_job, machine.answer(REPLY, end=False)
    machine.now += 2.2
    events = machine.talk()
    assert events[0]["type"] == "input_audio_buffer.speech_started"
    assert reply.ending == ("cancelled", "turn_detected")
    assert reply.done["output"][0]["status"] == "incomplete"
    assert machine.session.jobs == []
    assert machine.deliver(job, speech("Late"), ending(), end=True) == []
    machine.silence()
    machine.transcribe("Stop.")
    assert machine.prompt == [("user", "Count."), ("assistant", "One two"), ("user", "Stop.")]


@pytest.mark.parametrize(("played", "words"), [(0.1, ""), (3.6, "One two three four"), (7, REPLY)])
def test_speech_cuts_a_reply_that_is_fully_sent_and_still_playing(machine, played, words):
    reply = machine.answer(REPLY)
    machine.now += played
    machine.talk()
    assert reply.ending == ("completed", None)
    assert known(machine) == words


def test_a_stall_in_the_audio_is_not_counted_as_heard(machine):
    job = machine.reply_job
    machine.deliver(job, {"text": REPLY}, speech(REPLY) | {"audio": speech("One")["audio"]})
    machine.now += 10
    machine.deliver(job, speech("two three four", marks=False))
    machine.now += 1
    machine.talk()
    assert known(machine) == "One two"


@pytest.mark.parametrize(("ms", "words"), [(900, "One"), (4400, "One two three four"), (0, "")])
def test_the_client_knows_better_than_the_estimate(machine, ms, words):
    machine.answer(REPLY)
    machine.now += 2
    machine.talk()
    assert truncate(machine, ms)["audio_end_ms"] == ms
    assert known(machine) == words
    assert truncate(machine, 6000)["audio_end_ms"] == ms
    assert known(machine) == words


def test_overshoot_is_clamped(machine):
    machine.answer(REPLY)
    assert truncate(machine, 99_000)["audio_end_ms"] == 6000
    machine.talk()
    assert known(machine) == REPLY


def test_without_marks_the_cut_is_in_proportion(machine):
    machine.answer("aaa bbb ccc ddd eee fff", marks=False)
    truncate(machine, 3000)
    assert known(machine) == "aaa bbb ccc"


def test_without_marks_text_that_ran_ahead_is_not_counted_as_heard(machine):
    machine.deliver(machine.reply_job, {"text": "word " * 200}, speech("two seconds", marks=False))
    truncate(machine, 2000)
    assert machine.last.ending == ("cancelled", "client_cancelled")
    assert len(known(machine).split()) == 6


def test_an_unheard_reply_leaves_the_users_turns_together(machine):
    machine.deliver(machine.reply_job, {"text": REPLY})
    machine.turn("To ten.")
    assert machine.prompt == [("user", "Count.\nTo ten.")]


def test_a_failed_reply_keeps_only_what_was_spoken(machine):
    job = machine.reply_job
    machine.deliver(job, {"text": REPLY}, speech("One two"), error=StageLost("gone"))
    assert machine.last.done["status_details"]["error"]["code"] == "stage_lost"
    assert known(machine) == "One two"


def test_cancel_ends_a_reply_once(machine):
    machine.send("response.cancel")
    assert machine.last.ending == ("cancelled", "client_cancelled")
    assert machine.last.done["output"] == machine.session.jobs == []
    error = machine.send("response.cancel")[0]["error"]
    assert error["code"] == "response_cancel_not_active"
    assert error["message"].startswith("Cancellation failed")


def test_cancel_cuts_a_reply_that_is_only_still_playing(machine):
    machine.answer(REPLY)
    machine.now += 2
    machine.send("response.cancel")
    assert known(machine) == "One two"


def test_deleting_a_reply_stops_it(machine):
    machine.answer(REPLY, end=False)
    machine.send("conversation.item.delete", item_id=machine.order[1])
    assert machine.last.ending == ("cancelled", "client_cancelled")
    assert len(machine.order) == 1 and machine.session.jobs == []


def test_without_interruption_the_next_answer_waits(machine):
    machine.update(**audio_input(turn_detection={"interrupt_response": False}))
    machine.turn("And then?")
    assert len(machine.replies) == 1
    machine.answer(REPLY)
    assert machine.prompt == [("user", "Count."), ("assistant", REPLY), ("user", "And then?")]
    assert not machine.errors


def test_speech_stops_other_audio_but_not_text_outside_the_conversation(machine):
    machine.respond(conversation="none", output_modalities=["text"], input=[message("Classify.")])
    machine.respond(conversation="none", input=[message("Talk.")])
    machine.talk()
    assert [bool(reply.done) for reply in machine.replies.values()] == [True, False, True]


def test_only_an_assistants_audio_can_be_truncated(machine):
    for item_id in (machine.order[0], "missing"):
        (event,) = machine.send("conversation.item.truncate", item_id=item_id, audio_end_ms=1)
        assert event["error"]["param"] == "item_id"
