"""The state machine by itself. The test is its client, its pipeline and its clock."""

import json
from dataclasses import replace

import numpy as np

from omni_ray.api.realtime.input.turns import VadTurnDetector
from omni_ray.api.realtime.jobs import DuplexRequest, ReplyRequest, TranscribeRequest
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.wire import read_event
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.media.raw import pack
from omni_ray.messages import AudioChunk, DuplexAudio, DuplexText, ReplyChunk, TranscriptChunk
from omni_ray.pipeline import Pipeline
from omni_ray.pipeline.usage import UsageMeter
from tests.api.realtime.ledger import Ledger, b64, message
from tests.scripted import SPEC
from tests.support import tone

WITH_TOOLS = replace(SPEC, tools=True)


def by_loudness(audio):
    return (audio.reshape(-1, 512).std(axis=1) > 0.05).astype(float)


class Machine(Ledger):
    def __init__(
        self,
        spec=WITH_TOOLS,
        settings=None,
        new_detector=None,
        duplex=False,
        args=None,
        playback_rate=None,
        **limits,
    ):
        super().__init__()
        self.now, self.usage = 100.0, UsageMeter()
        self._listed, self._unlisted = set(), set()
        args = Args(asr="unused", limits=limits, **args or {})
        service = self.service = Service(Pipeline([spec], {}), args, Signer("test"))
        self.session = Session(
            service,
            SessionSettings(service, settings or {}, duplex),
            new_detector or (lambda: VadTurnDetector(by_loudness)),
            lambda: self.now,
            self.usage,
            playback_rate,
        )
        self.collect()

    def collect(self):
        """The new events."""
        first = len(self.events)
        while self.session.has_audio and not self.session.held:
            self.session.process_audio()
        listed = set(self.session.jobs)
        assert not listed & self._unlisted, "the driver would run this job a second time"
        self._unlisted |= self._listed - listed
        self._listed = listed
        while self.session.outbox:
            self.add(json.loads(json.dumps(self.session.outbox.popleft())))
        return self.events[first:]

    def raw(self, data):
        self.session.receive(read_event(data, 32))
        return self.collect()

    def send(self, kind, **fields):
        return self.raw(json.dumps({"type": kind, **fields}).encode())

    def update(self, **session):
        (event,) = self.send("session.update", session=session)
        return event.get("session") or event["error"]

    def append(self, audio):
        return self.send("input_audio_buffer.append", audio=b64(pack(audio)))

    def talk(self, seconds=0.5):
        return self.append(tone(seconds, 24_000))

    def silence(self, seconds=0.7):
        return self.append(np.zeros(int(seconds * 24_000)))

    def write(self, text, role="user", **more):
        return self.send("conversation.item.create", item=message(text, role, **more))

    def respond(self, **response):
        return self.send("response.create", response=response)

    def retrieved(self, item_id):
        return self.send("conversation.item.retrieve", item_id=item_id)[0]["item"]

    def jobs(self, kind):
        return [job for job in self.session.jobs if isinstance(job.request, kind)]

    def deliver(self, job, *chunks, end=False, error=None):
        job.chunks += [_typed(job.request, chunk) for chunk in chunks]
        job.done, job.error = end or bool(error), error
        self.session.advance()
        return self.collect()

    def transcribe(self, text):
        return self.deliver(self.jobs(TranscribeRequest)[0], {"text": text}, end=True)

    def turn(self, text):
        return self.talk() + self.silence() + self.transcribe(text)

    def speak(self, text, seconds, silence=0.8, **fields):
        """Talk and fall silent in real time. Every transcript is `text`, and comes at once."""
        events = []
        for send, length in ((self.talk, seconds), (self.silence, silence)):
            for _ in range(round(length / 0.05)):
                self.now += 0.05
                events += send(0.05)
                while jobs := self.jobs(TranscribeRequest):
                    events += self.deliver(jobs[0], {"text": text, **fields}, end=True)
        return events

    def wait(self, seconds):
        """Let time pass with no input, waking the session only when it asks."""
        end = self.now + seconds
        while (wake_at := self.session.wake_at) is not None and wake_at <= end:
            assert wake_at > self.now, "the driver would spin"
            self.now = wake_at
            self.session.advance()
        self.now = end
        return self.collect()

    @property
    def reply_job(self):
        (job,) = self.jobs(ReplyRequest)
        return job

    @property
    def prompt(self):
        """Without the instructions."""
        messages = self.reply_job.request.options.conversation["messages"]
        return [(entry["role"], entry["content"]) for entry in messages[1:]]

    def answer(self, text, end=True, marks=True):
        """A word each second."""
        job = self.reply_job
        self.deliver(job, {"text": text, "offset": 0}, speech(text, marks))
        if end:
            self.deliver(job, ending(), end=True)
        return self.last


def _typed(request, fields):
    """A chunk, as the type that the pipeline gives for this request."""
    if isinstance(request, TranscribeRequest):
        return TranscriptChunk.of(fields)
    if isinstance(request, DuplexRequest):
        return (DuplexAudio if "audio" in fields else DuplexText).of(fields)
    return (AudioChunk if "audio" in fields else ReplyChunk).of(fields)


def speech(text, marks=True, level=0.25):
    words = [{"word": word, "start": n, "end": n + 1} for n, word in enumerate(text.split())]
    audio = np.full(24_000 * len(words), level, np.float32)
    return {"audio": audio, "sample_rate": 24_000, "words": words if marks else None}


def ending(reason="stop", **more):
    return {"text": "", "offset": 7, "finish_reason": reason, "prompt_tokens": 5, **more}
