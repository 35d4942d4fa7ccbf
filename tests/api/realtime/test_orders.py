"""Random orders of events and results. The ledger checks each event as it comes."""

import base64
import json

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from omni_ray.api.realtime.jobs import TranscribeRequest
from omni_ray.api.schemas.events import EVENTS
from omni_ray.errors import ContextTooLong, StageLost
from tests.api.realtime.ledger import audio_input, message
from tests.api.realtime.machine import WITH_TOOLS, Machine, ending
from tests.api.realtime.test_turns import OMNI

KINDS = ("server_vad", "semantic_vad")
PICK = st.integers(0, 99)


class RandomOrders(RuleBasedStateMachine):
    @initialize(
        spec=st.sampled_from([WITH_TOOLS, OMNI]), barge_in=st.sampled_from(["words", "voice"])
    )
    def begin(self, spec, barge_in):
        self.it = Machine(spec, args={"barge_in": barge_in}, buffer_seconds=3)
        self.barge_in = barge_in
        self.jobs = []  # a job's audio has its place here as its level
        self.stale = set()
        self.owners = {}
        self.checked = 0

    @rule(seconds=st.sampled_from([0.04, 0.3, 1.2]))
    def talk(self, seconds):
        interrupts = (self.rules_in_force() or {}).get("interrupt_response")
        spoken = [job for job in self.it.session.jobs if getattr(job.request, "voice", None)]
        events = self.it.talk(seconds)
        if interrupts and any(event["type"].endswith("speech_started") for event in events):
            if self.barge_in == "voice":  # or else they may resume
                self.stale.update(spoken)
            assert all(reply.done for reply in self.it.replies.values() if reply.audio)

    @rule(seconds=st.sampled_from([0.3, 2, 9]))
    def wait(self, seconds):
        self.it.wait(seconds)

    def rules_in_force(self):
        shown = [event["session"] for event in self.it.events if "session" in event]
        return shown[-1]["audio"]["input"]["turn_detection"]

    @rule(seconds=st.sampled_from([0.2, 0.7]))
    def silence(self, seconds):
        self.it.now += seconds
        self.it.silence(seconds)

    @rule(text=st.sampled_from(["Hello.", "", "Yeah.", "Let her"]))
    def whole_turn(self, text):
        self.talk(0.3)
        self.silence(0.7)
        while jobs := self.it.jobs(TranscribeRequest):
            self.it.deliver(jobs[0], {"text": text}, end=True)

    @rule(kind=st.sampled_from(["commit", "clear"]))
    def buffer(self, kind):
        self.it.send(f"input_audio_buffer.{kind}")

    @rule(
        change=st.sampled_from(
            [
                *(audio_input(turn_detection={"interrupt_response": on}) for on in (True, False)),
                *(audio_input(turn_detection={"create_response": on}) for on in (True, False)),
                *({"output_modalities": [kind]} for kind in ("text", "audio")),
                *({"type": kind} for kind in ("transcription", "realtime")),
                audio_input(turn_detection=None),
                *(audio_input(turn_detection={"type": kind}) for kind in KINDS),
                audio_input(turn_detection={"idle_timeout_ms": 1000}),
            ]
        )
    )
    def update(self, change):
        self.it.send("session.update", session=change)

    @rule()
    def write(self):
        self.it.write("Typed.")

    @rule(outside=st.booleans(), kind=st.sampled_from(["text", "audio", "read"]))
    def respond(self, outside, kind):
        fields = {"output_modalities": [kind]}
        if kind == "read":
            fields = {"instructions": "Read the text aloud.", "input": [message("Read.")]}
        self.it.respond(conversation="none" if outside else "auto", **fields)

    @rule(pick=st.none() | PICK)
    def cancel(self, pick):
        ids = list(self.it.replies)
        self.it.send("response.cancel", response_id=ids[pick % len(ids)] if ids and pick else None)

    @precondition(lambda self: self.it.order)
    @rule(kind=st.sampled_from(["truncate", "delete", "retrieve"]), pick=PICK, ms=PICK)
    def edit(self, kind, pick, ms):
        item_id = self.it.order[-1 - pick % len(self.it.order)]
        self.it.send(f"conversation.item.{kind}", item_id=item_id, audio_end_ms=ms)

    @precondition(lambda self: any(not job.done for job in self.jobs))
    @rule(pick=PICK, result=st.sampled_from(["more"] * 4 + ["end", "call", "lost", "long"]))
    def result(self, pick, result):
        """A job that was cancelled may still deliver, as it can in a race."""
        going = [job for job in self.jobs if not job.done]
        job = going[-1 - pick % len(going)]
        errors = {"lost": StageLost("lost"), "long": ContextTooLong("long")}
        calls = [{"name": "f", "arguments": "{}"}] if result == "call" else None
        chunks = [{"text": " word"} if result == "more" else ending(tool_calls=calls)]
        if result == "more" and getattr(job.request, "voice", None):
            audio = np.full(2400, (self.jobs.index(job) + 1) / 32768, np.float32)
            chunks.append({"audio": audio, "sample_rate": 24_000})
        if result in errors:
            self.it.deliver(job, error=errors[result])
        else:
            self.it.deliver(job, *chunks, end=result != "more")

    @invariant()
    def no_audio_is_stale(self):
        for event in self.it.events[self.checked :]:
            if event["type"] == "response.output_audio.delta":
                (level,) = set(np.frombuffer(base64.b64decode(event["delta"]), "<i2"))
                assert self.jobs[level - 1] not in self.stale
                assert self.owners.setdefault(event["response_id"], level) == level
        self.checked = len(self.it.events)
        listed = self.it.session.jobs
        assert not self.stale.intersection(listed)
        self.stale.update(job for job in self.jobs if not job.done and job not in listed)
        self.jobs += [job for job in listed if job not in self.jobs]

    @invariant()
    def speech_never_interleaves(self):
        assert sum(bool(r.audio and not r.done) for r in self.it.replies.values()) <= 1

    def teardown(self):
        if not hasattr(self, "it"):
            return
        self.it.send("session.update", session=audio_input(turn_detection=None))
        self.it.send("input_audio_buffer.clear")
        while jobs := self.it.session.jobs:
            self.it.deliver(jobs[0], ending(), end=True)
        assert len(self.it.of("response.done")) == len(self.it.replies)
        for item_id in self.it.order:
            assert self.it.retrieved(item_id)["status"] != "in_progress"


TestOrders = RandomOrders.TestCase
TestOrders.settings = settings(max_examples=150, stateful_step_count=50)

NAMES = (
    "session response item input audio output content type role id item_id text tools "
    "tool_choice format voice turn_detection transcription truncation audio_end_ms model"
)
KEYS = st.sampled_from(NAMES.split())
WORDS = st.sampled_from(["", "AAAA", "user", "message", "input_audio", "none", "audio/pcmu"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=4),
)


@settings(max_examples=400)
@given(
    st.lists(st.tuples(st.sampled_from(list(EVENTS)), st.dictionaries(KEYS, VALUES)), max_size=4)
)
def test_no_event_breaks_a_session(events):
    machine = Machine()
    for kind, fields in events:
        machine.raw(json.dumps(fields | {"type": kind}).encode())
    assert all(error["type"] == "invalid_request_error" for error in machine.errors)
    assert machine.write("Still here.")[0]["type"] == "conversation.item.added"
