"""The Live translator over a session, with the test as its client, pipeline and clock."""

import base64
import json

from openai.types.live import ServerEvent
from pydantic import TypeAdapter

from omni_ray.api.live.translator import LiveTranslator
from omni_ray.api.realtime.wire import read_event
from omni_ray.api.schemas.live import LIVE_EVENTS
from omni_ray.media.raw import pack
from tests.api.realtime.ledger import b64
from tests.api.realtime.machine import Machine, ending, speech

SDK = TypeAdapter(ServerEvent)


class LiveLedger:
    """Checks each event against the SDK's types, and keeps it."""

    def add(self, event):
        SDK.validate_python(event, strict=True)
        self.events.append(event)
        return event

    def transcript(self, side):
        deltas = self.of(f"{side}_transcript.delta")
        times = [time for delta in deltas for time in (delta["start_ms"], delta["end_ms"])]
        assert times == sorted(times)
        return "".join(delta["delta"] for delta in deltas)

    @property
    def audio(self):
        return b"".join(base64.b64decode(event["delta"]) for event in self.of("audio.delta"))


class LiveMachine(LiveLedger, Machine):
    def __init__(self, mode="auto", start=None, **options):
        self.live = None
        super().__init__(playback_rate=24_000, **options)
        self.live = LiveTranslator(self.session, self.service.args.limits, mode, lambda: self.now)
        self.collect()
        if start is not False:
            self.send("session.start", session={"model": "gpt-live-1.1", **(start or {})})

    def collect(self):
        if not self.live:
            return []
        first = len(self.events)
        while self.session.has_audio and not self.session.held:
            self.session.process_audio()
        self.live.advance()
        while self.live.outbox:
            self.add(json.loads(json.dumps(self.live.outbox.popleft())))
        return self.events[first:]

    def raw(self, data):
        self.live.receive(read_event(data, 32, LIVE_EVENTS))
        return self.collect()

    def append(self, audio):
        return self.send("session.input_audio.append", audio=b64(pack(audio)))

    def say(self, text):
        return self.speak(text, 0.5, silence=2.5)

    def note(self, kind, content, delegation_id=None, **more):
        return self.send(
            f"session.{kind}.append", content=content, delegation_id=delegation_id, **more
        )

    def play(self, seconds):
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            self.add(self.live.play(self.session.output_buffer.read(0.1)))
            self.collect()

    def answer(self, text, end=True, **fields):
        job = self.reply_job
        if text:
            self.deliver(job, {"text": text, "offset": 0}, speech(text))
        if end:
            self.deliver(job, ending(**fields), end=True)

    @property
    def conversation(self):
        return self.reply_job.request.options.conversation
