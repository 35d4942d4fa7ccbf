"""The user's audio: VAD, commits, speculation and transcripts."""

import base64
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.api.realtime.input.turns import TurnEvent
from omni_ray.api.realtime.jobs import ReplyRequest, TranscribeRequest
from omni_ray.errors import StageFailed
from omni_ray.media.raw import pack, unpack
from omni_ray.stages import MultimodalSpec
from tests.api.realtime.ledger import audio_input, b64
from tests.api.realtime.machine import Machine, speech
from tests.scripted import SPEC
from tests.support import tone

MANUAL = audio_input(turn_detection=None)
OMNI = replace(SPEC, multimodal=MultimodalSpec(1000, 13, 32, 2, (1, 1), (1, 1), 1, 2))


def test_a_spoken_turn_has_the_events_in_order():
    machine = Machine()
    machine.silence(1)
    machine.turn(" Hello.")
    reply = machine.answer("Hi")
    assert [kind.removeprefix("conversation.item.") for kind in machine.types[1:]] == [
        *(f"input_audio_buffer.{s}" for s in ("speech_started", "speech_stopped", "committed")),
        *("added", "done", "input_audio_transcription.delta"),
        *("input_audio_transcription.completed", "response.created"),
        *("response.output_item.added", "added", "response.content_part.added"),
        *("response.output_audio_transcript.delta", "response.output_audio.delta"),
        *("response.output_audio.done", "response.output_audio_transcript.done"),
        *("response.content_part.done", "response.output_item.done", "done", "response.done"),
    ]
    started, stopped, committed = machine.events[1:4]
    assert started["audio_start_ms"] == pytest.approx(1000 - 300, abs=32)
    assert stopped["audio_end_ms"] == pytest.approx(1500 + 500, abs=48)
    assert machine.order == [started["item_id"], reply.item_id]
    assert committed["item_id"] == started["item_id"]
    assert reply.done["usage"]["total_tokens"] == 12
    assert machine.session.jobs == []


@given(st.lists(st.integers(1, 150_000), max_size=12))
def test_turns_do_not_depend_on_how_the_bytes_are_cut(cuts):
    data = pack(np.tile(np.concatenate([tone(0.6, 24_000), np.zeros(20_000)]), 2))

    def outcome(edges):
        machine = Machine()
        for start, end in zip([0, *edges], [*edges, len(data)], strict=True):
            machine.send("input_audio_buffer.append", audio=b64(data[start:end]))
        times = [(e.get("audio_start_ms"), e.get("audio_end_ms")) for e in machine.events]
        return times, [job.request.clip for job in machine.jobs(TranscribeRequest)]

    assert len(outcome([])[1]) == 2
    assert outcome(sorted(cuts)) == outcome([])


def test_a_speculative_job_starts_at_the_pause_and_is_shown_only_once_the_turn_ends():
    machine = Machine()
    machine.talk()
    assert machine.session.jobs == []
    assert machine.silence(0.2) == []
    assert machine.transcribe("Hello.") == []
    speculative = machine.reply_job
    assert machine.prompt == [("user", "Hello.")]
    assert machine.deliver(speculative, {"text": "Hi"}, speech("Hi")) == []
    assert speculative.paused
    machine.update(tracing="auto")
    machine.silence(0.5)
    assert machine.session.jobs == [speculative]
    assert (machine.last.text, len(machine.last.audio)) == ("Hi", 48_000)


def test_a_speculative_job_is_dropped_when_speech_resumes():
    machine = Machine()
    machine.talk()
    machine.silence(0.2)
    machine.transcribe("What is")
    speculative = machine.reply_job
    machine.deliver(speculative, {"text": "Stale"}, speech("Stale"))
    machine.talk()
    assert machine.session.jobs == []
    machine.silence()
    assert len(machine.jobs(TranscribeRequest)[0].request.clip) / 32_000 > 1.2
    machine.transcribe("What is the time?")
    assert machine.prompt == [("user", "What is the time?")]
    assert machine.answer("Noon").text == "Noon"
    assert [event["transcript"] for event in machine.of("completed")] == ["What is the time?"]


def test_a_speculative_job_is_redone_if_the_conversation_changes():
    machine = Machine()
    machine.talk()
    machine.silence(0.2)
    machine.transcribe("Hello.")
    machine.deliver(machine.reply_job, {"text": "Stale"})
    machine.write("Speak French.", "assistant")
    machine.silence()
    assert machine.prompt == [("assistant", "Speak French."), ("user", "Hello.")]
    assert machine.last.text == ""


def test_a_model_that_takes_audio_gets_the_audio_and_does_not_wait_for_the_transcript():
    machine = Machine(OMNI)
    machine.talk()
    machine.silence(0.2)
    speculative = machine.reply_job
    assert machine.prompt == [("user", [{"type": "audio"}])]
    assert speculative.request.clips == (machine.jobs(TranscribeRequest)[0].request.clip,)
    machine.silence()
    assert machine.reply_job is speculative and machine.replies


def test_old_audio_gives_way_to_its_transcript():
    machine = Machine(OMNI)
    for number in range(3):
        machine.talk(50)
        machine.silence()
        machine.transcribe(f"Turn {number}.")
        prompt = machine.prompt
        machine.answer("Yes")
        machine.now += 5
    assert [content for _, content in prompt[::2]] == ["Turn 0.", *[[{"type": "audio"}]] * 2]
    assert "audio" not in machine.retrieved(machine.order[0])["content"][0]


def test_a_cough_gets_no_answer_and_does_not_cost_a_question_its_own():
    machine = Machine()
    machine.turn("")
    assert not machine.replies
    machine.talk()
    machine.silence()
    machine.talk()
    machine.transcribe("Why?")
    assert not machine.replies
    machine.silence()
    machine.transcribe("")
    assert machine.prompt == [("user", "Why?")]


@pytest.mark.parametrize(("played", "again"), [(0, True), (2, False)])
def test_a_cough_that_cuts_off_an_unheard_answer_gets_it_again(played, again):
    machine = Machine(args={"barge_in": "voice"})
    machine.turn("Why?")
    machine.answer("Because it is.", end=False)
    machine.now += played
    machine.talk()
    machine.send("response.cancel")  # as LiveKit does
    machine.silence()
    machine.transcribe("")
    assert len(machine.replies) == 1 + again
    assert not again or machine.prompt == [("user", "Why?")]


def test_a_turn_that_is_deleted_or_cancelled_before_its_transcript_gets_no_answer():
    machine = Machine()
    machine.turn("First.")
    machine.send("response.cancel")
    machine.talk()
    machine.silence()
    machine.send("conversation.item.delete", item_id=machine.order[-1])
    assert machine.session.jobs == []
    machine.talk()
    machine.silence()
    machine.send("response.cancel")
    machine.transcribe("Third.")
    assert len(machine.replies) == 1


def test_manual_commit_answers_only_when_asked():
    machine = Machine(settings=MANUAL)
    assert machine.talk(1) + machine.silence(1) == []
    assert machine.send("input_audio_buffer.commit")[0]["type"].endswith("committed")
    machine.respond()
    assert machine.jobs(ReplyRequest) == []
    assert machine.transcribe("Hello.")[1]["usage"] == {"type": "duration", "seconds": 2.0}
    assert machine.prompt == [("user", "Hello.")]
    content = machine.retrieved(machine.order[0])["content"][0]
    audio = unpack(base64.b64decode(content["audio"]))
    assert (len(audio), content["transcript"]) == (48_000, "Hello.")
    assert audio[500:23_000] == pytest.approx(tone(1, 24_000)[500:23_000], abs=0.01)


def test_an_empty_commit_is_an_error_that_keeps_the_buffer():
    machine = Machine(settings=MANUAL)
    machine.talk(0.06)
    (event,) = machine.send("input_audio_buffer.commit", event_id="mine")
    assert event["error"]["code"] == "input_audio_buffer_commit_empty"
    assert event["error"]["event_id"] == "mine"
    machine.talk(0.06)
    machine.send("input_audio_buffer.commit")
    assert len(machine.jobs(TranscribeRequest)[0].request.clip) == 2 * 1920


def test_commit_and_clear_end_a_turn_that_vad_began():
    machine = Machine()
    (started,) = machine.talk()
    assert machine.send("input_audio_buffer.commit")[1]["item_id"] == started["item_id"]
    machine.transcribe("One.")
    machine.talk()
    machine.silence(0.2)
    assert machine.send("input_audio_buffer.clear")[-1]["type"] == "input_audio_buffer.cleared"
    assert machine.silence() == machine.session.jobs == []
    assert not machine.replies


def test_a_full_buffer_refuses_audio_and_keeps_what_it_has():
    machine = Machine(settings=MANUAL, buffer_seconds=2)
    machine.talk(1.5)
    assert machine.talk(1)[0]["error"]["code"] == "input_audio_buffer_full"
    machine.send("input_audio_buffer.commit")
    assert len(machine.jobs(TranscribeRequest)[0].request.clip) == 2 * 24_000


def test_with_vad_a_full_buffer_ends_the_turn_and_silence_never_fills_it():
    machine = Machine(buffer_seconds=3)
    assert machine.silence(20) == []
    machine.talk(7)
    machine.silence()
    seconds = [len(job.request.clip) / 32_000 for job in machine.jobs(TranscribeRequest)]
    assert max(seconds) <= 3.1 and sum(seconds) >= 7 and not machine.errors


def test_transcripts_come_in_the_order_spoken():
    machine = Machine(settings={"type": "transcription"})
    for _ in range(2):
        machine.talk()
        machine.silence()
    first, second = machine.jobs(TranscribeRequest)
    assert machine.deliver(second, {"text": " Two."}, end=True) == []
    machine.deliver(first, {"text": " One, "})
    machine.deliver(first, {"text": " and more."}, end=True)
    assert [event["delta"] for event in machine.of("delta")] == ["One,", " and more.", "Two."]
    assert [event["transcript"] for event in machine.of("completed")] == ["One, and more.", "Two."]
    assert not machine.replies


def test_without_transcription_the_model_still_hears():
    machine = Machine(settings=audio_input(transcription=None))
    machine.turn("Hello.")
    assert not machine.of("completed")
    assert machine.prompt == [("user", "Hello.")]


def test_a_failed_transcript_fails_its_answer_and_not_the_session():
    machine = Machine()
    machine.talk()
    machine.silence()
    machine.deliver(machine.jobs(TranscribeRequest)[0], error=StageFailed("the encoder failed"))
    assert machine.of("transcription.failed")[0]["error"]["code"] == "stage_failed"
    assert machine.last.done["status_details"]["error"]["message"] == "the encoder failed"
    machine.turn("Again.")
    assert machine.prompt == [("user", "Again.")]


def test_something_else_can_decide_the_turns():
    class EverySecond:
        def detect(self, audio, start, config):
            yield from (TurnEvent("started", start), TurnEvent("stopped", start + len(audio)))

    machine = Machine(new_detector=EverySecond)
    machine.silence(1)
    machine.transcribe("Hello.")
    assert machine.prompt == [("user", "Hello.")]
