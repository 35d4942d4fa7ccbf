"""The state machine by itself. The test is its client, its pipeline and its clock."""

import json
from dataclasses import replace

import numpy as np

from omni_ray.api.realtime.input.turns import VoiceActivity
from omni_ray.api.realtime.jobs import Answer, Hear
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.settings import Settings
from omni_ray.api.realtime.wire import read_event
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.media.raw import pack
from omni_ray.payload import Payload
from omni_ray.pipeline import Pipeline
from tests.api.realtime.ledger import Ledger, b64, message
from tests.scripted import SPEC
from tests.support import tone

WITH_TOOLS = replace(SPEC, tools=True)


def by_loudness(audio):
    return (audio.reshape(-1, 512).std(axis=1) > 0.05).astype(float)


class Machine(Ledger):
    def __init__(self, spec=WITH_TOOLS, asked=None, turn_taking=None, duplex=False, **limits):
        super().__init__()
        self.now = 100.0
        service = Service(Pipeline([spec], {}), Args(asr="unused", limits=limits), Signer("test"))
        self.session = Session(
            service,
            Settings(service, asked or {}, duplex),
            turn_taking or (lambda: VoiceActivity(by_loudness)),
            lambda: self.now,
        )
        self.collect()

    def collect(self):
        """The new events."""
        first = len(self.events)
        while self.session.behind:
            self.session.listen()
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

    def hush(self, seconds=0.7):
        return self.append(np.zeros(int(seconds * 24_000)))

    def write(self, text, role="user", **more):
        return self.send("conversation.item.create", item=message(text, role, **more))

    def respond(self, **response):
        return self.send("response.create", response=response)

    def retrieved(self, item_id):
        return self.send("conversation.item.retrieve", item_id=item_id)[0]["item"]

    def runs(self, kind):
        return [run for run in self.session.runs if isinstance(run.work, kind)]

    def give(self, run, *chunks, end=False, error=None):
        run.chunks += map(Payload, chunks)
        run.ended, run.error = end or bool(error), error
        self.session.advance()
        return self.collect()

    def transcribe(self, text):
        return self.give(self.runs(Hear)[0], {"text": text}, end=True)

    def turn(self, text):
        return self.talk() + self.hush() + self.transcribe(text)

    @property
    def answering(self):
        (run,) = self.runs(Answer)
        return run

    @property
    def prompt(self):
        """Without the instructions."""
        messages = json.loads(self.answering.work.options["conversation"])["messages"]
        return [(entry["role"], entry["content"]) for entry in messages[1:]]

    def answer(self, text, end=True, marks=True):
        """A word each second."""
        run = self.answering
        self.give(run, {"text": text, "offset": 0}, speech(text, marks))
        if end:
            self.give(run, ending(), end=True)
        return self.last


def speech(text, marks=True, level=0.25):
    words = [{"word": word, "start": n, "end": n + 1} for n, word in enumerate(text.split())]
    audio = np.full(24_000 * len(words), level, np.float32)
    return {"audio": audio, "sample_rate": 24_000, "words": words if marks else None}


def ending(reason="stop", **more):
    return {"text": "", "offset": 7, "finish_reason": reason, "prompt_tokens": 5, **more}
