"""Captions, on the state machine. A scripted model hears whichever words its clip holds."""

from dataclasses import replace
from itertools import cycle, islice, pairwise
from statistics import median

import pytest

from omni_ray.api.realtime.jobs import TranscribeRequest
from omni_ray.errors import StageFailed
from omni_ray.pipeline import Span
from tests.api.realtime.ledger import audio_input
from tests.api.realtime.machine import Machine
from tests.scripted import SPEC

STEP, WORD = 0.1, 0.4  # seconds
STORY = (
    "When the music finally stopped, the children ran outside to watch the first snow. Nobody in "
    "the village could remember a winter as long, or as cold, as this one. Call 555-0123 today."
)
ENGLISH = [f" {word}" for word in STORY.split()]
TRIP = "我们 明天 早上 去 火车站， 然后 坐车 到 北京。 你 想 一起 去 吗？"
CHINESE = TRIP.split()
MANUAL = {"turn_detection": None}


class Speaker(Machine):
    """Speaks in real time. Each transcription takes `compute` seconds."""

    def __init__(self, timed=True, compute=0.2, args=None, **fields):
        spec = replace(SPEC, audio_input=replace(SPEC.audio_input, times_words=timed))
        super().__init__(spec, {"type": "transcription", **audio_input(**fields)}, args=args)
        self.compute, self.speed = compute, 1
        self.said, self.position = [], 0.0
        self.clips, self.deltas, self._running = [], [], {}
        self.language = {"language": "en", "language_probability": 0.9}

    def add(self, event):
        if event["type"].endswith("transcription.delta"):
            self.deltas.append((self.position, event["delta"]))
        return super().add(event)

    def say(self, words):
        for word in words:
            self.said.append((word, self.position, self.position + WORD))
            self._send_audio(self.talk, WORD)

    def pause(self, seconds):
        self._send_audio(self.silence, seconds)

    def finish(self):
        if self.of("speech_started"):
            self.pause(0.7)
        else:
            self.send("input_audio_buffer.commit")
            self._run_jobs()
        while self.jobs(TranscribeRequest):
            self.now += STEP
            self._run_jobs()

    @property
    def text(self):
        return "".join(delta for _, delta in self.deltas)

    def _send_audio(self, send, seconds):
        for _ in range(round(seconds / STEP)):
            self.now += STEP / self.speed
            self.position += STEP
            send(STEP)
            self._run_jobs()

    def _run_jobs(self):
        for job in self.jobs(TranscribeRequest):
            if job not in self._running:
                self.clips.append(seconds := len(job.request.clip) / 32_000)
                heard = self._hear(self.position - seconds, seconds, job.request.options.words)
                self._running[job] = self.now + self.compute, heard
            if self.now >= self._running[job][0] - 1e-6:
                self.deliver(job, *self._running[job][1], end=True)

    def _hear(self, start, seconds, timed):
        """In windows of 30 s. Like Whisper, it guesses at a cut word, and adds a full stop."""
        windows, end = {}, start + seconds
        for word, begins, ends in self.said:
            if start < (begins + ends) / 2 and begins < end - 0.1:
                word = word if ends <= end + 0.05 else f"{word[:2]}x."
                times = {"start": max(begins - start, 0), "end": min(ends - start, seconds)}
                windows.setdefault(times["start"] // 30, []).append({"word": word, **times})
        return [
            {
                "text": "".join(word["word"] for word in words),
                "start": max(words[0]["start"] - 0.3, 0),
                "end": min(words[-1]["end"] + 0.8, seconds),
                "words": words if timed else None,
                **self.language,
            }
            for words in windows.values()
        ]


@pytest.mark.parametrize("words", [ENGLISH, CHINESE * 2], ids=["english", "chinese"])
@pytest.mark.parametrize("fields", [{}, MANUAL], ids=["vad", "manual"])
@pytest.mark.parametrize("timed", [True, False])
def test_captions_come_during_speech_and_add_up_to_the_transcript(timed, fields, words):
    speaker = Speaker(timed, **fields)
    speaker.say(words)
    times = [at for at, _ in speaker.deltas]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert times[0] <= 1.5 and median(gaps) <= 1 and max(gaps) < (1.2 if timed else 2)
    assert not speaker.of("committed")
    speaker.finish()
    (completed,) = speaker.of("transcription.completed")
    assert speaker.text == completed["transcript"] == "".join(words).strip()
    assert {event["item_id"] for event in speaker.of("delta")} == {completed["item_id"]}


def test_each_word_is_sent_within_a_second_and_a_half():
    speaker = Speaker()
    speaker.say(ENGLISH[:-2])
    speaker.finish()
    sent = [at for at, delta in speaker.deltas for word in delta.split() if word.strip(".,")]
    assert max(at - end for at, (_, _, end) in zip(sent, speaker.said, strict=True)) <= 1.5


def test_a_word_that_is_said_over_and_over_is_counted():
    speaker, words = Speaker(), [" no"] * 20
    speaker.say(words)
    speaker.finish()
    assert speaker.text.split() == ["no"] * 20


@pytest.mark.parametrize("timed", [True, False])
def test_a_pass_is_as_short_late_in_a_long_turn_as_early(timed):
    speaker, words = Speaker(timed, **MANUAL), list(islice(cycle(ENGLISH), 250))
    speaker.say(words)
    assert len(speaker.clips) > 100 and max(speaker.clips) < 5
    speaker.finish()
    assert speaker.text == "".join(words).strip()


@pytest.mark.parametrize("timed", [True, False])
def test_a_long_pause_flushes_the_last_word_and_loses_no_punctuation(timed):
    speaker = Speaker(timed, **MANUAL)
    speaker.say(ENGLISH[:5])
    speaker.pause(20)
    assert speaker.text == "When the music finally stopped" and max(speaker.clips) < 7
    speaker.say(ENGLISH[5:14])
    speaker.finish()
    assert speaker.text == "".join(ENGLISH[:14]).strip()


def test_a_semantic_pause_is_captioned_by_its_draft_at_no_cost():
    speaker = Speaker(turn_detection={"type": "semantic_vad", "eagerness": "low"})
    speaker.say(ENGLISH[:6])
    speaker.pause(0.8)
    passes = len(speaker.clips)
    speaker.pause(1.5)
    assert speaker.text.endswith("stopped, the") and len(speaker.clips) == passes
    speaker.say(ENGLISH[6:14])
    speaker.pause(9)
    assert speaker.text == "".join(ENGLISH[:14]).strip() and len(speaker.of("committed")) == 1


@pytest.mark.parametrize(
    ("final", "rest"),
    [
        ("When the music finally stopped, we left.", " stopped, we left."),
        ("Then a new sick finely stopped.", " stopped."),
        ("Well, when the music finally stopped.", " stopped."),
        ("The music finally.", "."),
        ("", ""),
    ],
)
def test_a_better_transcript_does_not_take_captions_back(final, rest):
    speaker = Speaker(**MANUAL)
    speaker.say(ENGLISH[:6])
    assert speaker.text == "When the music finally"
    speaker.send("input_audio_buffer.commit")
    (job,) = speaker.jobs(TranscribeRequest)
    speaker.deliver(job, {"text": final, "end": 2.4}, end=True)
    assert speaker.text == f"When the music finally{rest}"
    assert speaker.of("completed")[0]["transcript"] == final


@pytest.mark.parametrize("fields", [{}, MANUAL], ids=["vad", "manual"])
def test_a_file_that_is_sent_faster_than_real_time_gets_no_passes(fields):
    speaker = Speaker(**fields)
    speaker.speed = 3
    speaker.say(ENGLISH)
    assert not speaker.clips
    speaker.finish()
    assert speaker.text == STORY


@pytest.mark.parametrize("options", [{"args": {"captions": False}}, {"transcription": None}])
def test_captions_can_be_turned_off(options):
    speaker = Speaker(**options)
    speaker.say(ENGLISH[:10])
    assert not speaker.clips and not speaker.deltas


@pytest.mark.parametrize(
    ("compute", "others_wait", "passes"),
    [(0.3, False, 15), (0.3, True, 4), (0.0, True, 13), (2, False, 4)],
)
def test_captions_yield_unless_the_stages_have_room(compute, others_wait, passes):
    speaker = Speaker(compute=compute)
    if others_wait:  # for the first output of another session's answer
        speaker.session._state.service.pipeline.waiting[0] = Span("thinker", "chat", 0)
    speaker.say(ENGLISH)
    assert len(speaker.clips) == pytest.approx(passes, abs=1)
    speaker.finish()
    assert speaker.text == STORY


def test_the_deltas_of_two_turns_never_mix():
    speaker = Speaker(**MANUAL)
    speaker.say(ENGLISH[:5])
    speaker.compute = 3
    speaker.send("input_audio_buffer.commit")
    speaker.pause(STEP)
    speaker.compute = 0.2
    speaker.say(ENGLISH[5:20])
    events = [e for e in speaker.events if "input_audio_transcription" in e["type"]]
    changes = [a["type"] for a, b in pairwise(events) if a["item_id"] != b["item_id"]]
    assert changes == ["conversation.item.input_audio_transcription.completed"]


def test_after_a_clear_captions_start_again_under_a_new_id():
    speaker = Speaker(**MANUAL)
    speaker.say(ENGLISH[:5])
    speaker.send("input_audio_buffer.clear")
    cleared, speaker.deltas = speaker.of("delta")[0]["item_id"], []
    speaker.say(ENGLISH[5:14])
    speaker.finish()
    assert speaker.text == "".join(ENGLISH[5:14]).strip()
    assert speaker.of("completed")[0]["item_id"] != cleared


def test_a_failed_pass_is_no_error_and_loses_no_word():
    speaker = Speaker()
    speaker.say(ENGLISH[:5])
    speaker.deliver(speaker.jobs(TranscribeRequest)[0], error=StageFailed("the encoder failed"))
    speaker.say(ENGLISH[5:])
    speaker.finish()
    assert speaker.text == STORY and not speaker.errors and not speaker.of("failed")


def test_captions_wait_while_the_language_is_in_doubt():
    speaker = Speaker()
    speaker.language = {"language": "ar", "language_probability": 0.7}
    speaker.say(ENGLISH[:4])
    assert speaker.clips and not speaker.deltas
    speaker.language = {"language": "en", "language_probability": 0.9}
    speaker.say(ENGLISH[4:6])
    assert speaker.text.startswith("When the music")
