"""A session whose playback the server paces."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from omni_ray.api.realtime.output.buffer import AHEAD_SECONDS
from omni_ray.api.schemas.events import ClearOutput
from omni_ray.media.raw import RawAudio, pack
from omni_ray.pipeline.usage import Quantity
from tests.api.realtime.machine import Machine, ending, speech
from tests.support import tone

BUFFER = "output_audio_buffer"


class Paced(Machine):
    def __init__(self, **options):
        super().__init__(playback_rate=24_000, **options)

    def play(self, seconds):
        self.now += seconds
        frame = self.session.output_buffer.read(seconds)
        self.session.advance()
        self.collect()
        return frame.audio

    def ask(self, answer, **options):
        self.write("Count.")
        self.respond()
        return self.answer(answer, **options)

    def clear(self):
        self.session.receive(ClearOutput())
        return [event["type"] for event in self.collect()]

    @property
    def buffer_events(self):
        return [kind.removeprefix(f"{BUFFER}.") for kind in self.types if kind.startswith(BUFFER)]


def test_audio_waits_in_the_buffer_and_its_events_follow_playback():
    call = Paced()
    reply = call.ask("one two")
    assert (reply.ending, reply.audio, call.buffer_events) == (("completed", None), b"", [])
    assert call.play(1.5).min() == 0.25
    assert call.buffer_events == ["started"] and call.session.in_turn
    assert np.count_nonzero(call.play(1)) == 12_000
    assert call.buffer_events == ["started", "stopped"] and not call.session.in_turn
    assert {event["response_id"] for event in call.of(("started", "stopped"))} == {reply.id}


def test_a_barge_in_keeps_the_words_that_were_played_whatever_the_clock_says():
    call = Paced(args={"barge_in": "voice"})
    reply = call.ask("one two three four five")
    call.play(2.2)
    call.now += 60
    call.talk()
    assert call.buffer_events == ["started", "cleared"]
    assert call.of("truncated")[0]["audio_end_ms"] == 2200
    assert call.retrieved(reply.item_id)["content"][0]["transcript"] == "one two"
    assert not call.play(1).any()


def test_clearing_stops_a_reply_that_is_still_being_made():
    call = Paced()
    reply = call.ask("one two three", end=False)
    call.play(1)
    assert call.clear().count(f"{BUFFER}.cleared") == 1
    assert reply.ending == ("cancelled", "client_cancelled") and not call.session.jobs
    assert call.retrieved(reply.item_id)["content"][0]["transcript"] == "one"
    assert call.clear() == [f"{BUFFER}.cleared"]


def test_the_models_wait_while_the_buffer_is_full():
    call = Paced()
    call.ask("word " * (AHEAD_SECONDS + 1), end=False)
    assert not call.session.wants_more(call.reply_job)
    call.play(2)
    assert call.session.wants_more(call.reply_job)


def test_without_vad_a_track_keeps_its_latest_audio_and_gets_no_errors():
    call = Paced(settings={"audio": {"input": {"turn_detection": None}}}, buffer_seconds=2)
    for _ in range(50):
        call.session.hear(RawAudio(pack(tone(0.1, 48_000)), "audio/pcm", 48_000))
        call.collect()
    call.session.hear_silence(5)
    call.send("input_audio_buffer.commit")
    call.transcribe("Hello")
    assert not call.errors
    assert 2 <= call.of("transcription.completed")[0]["usage"]["seconds"] <= 2.2
    assert round(call.usage.total(Quantity.INPUT_AUDIO_SECONDS), 3) == 5


@settings(max_examples=40)
@given(st.lists(st.integers(1, 3000) | st.integers(-3000, -1) | st.just(0), max_size=25))
def test_every_sample_plays_once_and_in_order(steps):
    """A step makes so many samples, plays so many, or begins another response."""
    call, made, played = Paced(), [], []

    def begin():
        call.write("Count.")
        call.respond()
        call.deliver(call.reply_job, {"text": "one", "offset": 0})

    begin()
    for step in steps:
        if step > 0:
            audio = (len(made) + 1 + np.arange(step, dtype=np.float32)) / 2**17
            call.deliver(call.reply_job, speech("one") | {"audio": audio})
            made += list(audio)
        elif step < 0:
            played += list(call.play(-step / 24_000))
        else:
            call.deliver(call.reply_job, ending(), end=True)
            begin()
    call.deliver(call.reply_job, ending(), end=True)
    played += list(call.play(4))
    assert [sample for sample in played if sample] == made
    assert call.buffer_events == ["started", "stopped"] * (len(call.buffer_events) // 2)
    assert not call.session.in_turn
