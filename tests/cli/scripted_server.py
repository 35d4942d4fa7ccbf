"""A Realtime server with known faults and its own clock, so that a call takes no real time."""

import base64
import heapq
import json
from dataclasses import dataclass
from itertools import count

import numpy as np

from omni_ray.cli.bench.callers.scripts import ANSWER
from omni_ray.media.raw import RATES, pack, unpack

LETTERS_A_SECOND = 16
TRANSCRIPTION = "conversation.item.input_audio_transcription"


@dataclass
class ScriptedServer:
    """Its VAD is a threshold on loudness. By default, any sound interrupts and is answered."""

    form: str = "audio/pcm"
    silence: float = 0.5  # that ends a turn
    onset: float = 0.2  # from a sound's start to `speech_started`
    thinking: float = 0.3  # before a response's audio
    during_answer: str = "interrupt"  # or ignore, resume, queue, or stop (and say nothing more)
    longest_answer: float = 60
    late_audio: float = 0  # seconds of it, sent after `speech_started`
    transcripts: tuple[str, ...] = ("one two three four", "bye")
    captions: tuple[tuple[float, str], ...] = ()  # seconds into the first turn, and a delta
    idle_timeout: float | None = None  # from the end of the audio
    prompts: bool = True

    def __post_init__(self):
        self.now, self.truncations = 100.0, []
        self._outbox, self._ids = [], count()
        self._began = self._last_sound = None
        self._playing_until, self._overlapped, self._turn = 0, False, 0

    def send(self, message):
        event = json.loads(message)
        match event["type"]:
            case "session.update":
                self._emit(0, "session.updated")
            case "response.create":
                self._respond(event["response"]["instructions"].removeprefix("Say exactly: "))
                if self.idle_timeout:
                    idle = self._playing_until + self.idle_timeout - self.now
                    self._emit(idle, "input_audio_buffer.timeout_triggered")
                    if self.prompts:
                        self._respond("Are you there?", idle)
            case "conversation.item.truncate":
                self.truncations.append(event)
            case "input_audio_buffer.append":
                self._hear(np.abs(unpack(base64.b64decode(event["audio"]), self.form)).max() > 0.02)

    def recv(self, timeout):
        if not self._outbox or self._outbox[0][0] > self.now + timeout:
            self.now += timeout
            raise TimeoutError
        due, _, event = heapq.heappop(self._outbox)
        self.now = max(self.now, due)
        return json.dumps(event)

    def _hear(self, loud):
        if loud:
            self._last_sound = self.now
            if not self._began:
                self._began, self._overlapped = self.now, self.now < self._playing_until
                self._start_turn()
        elif self._began and self.now - self._last_sound >= self.silence - 0.001:
            self._began = None
            self._end_turn()

    def _start_turn(self):
        if self._overlapped and self.during_answer in ("ignore", "queue"):
            return
        onset, self._playing_until = self.onset - 0.02, 0  # a block has passed
        self._emit(onset, "input_audio_buffer.speech_started")
        if self.late_audio:
            self._audio(onset, self._response_id, self.late_audio)
        for at, delta in self.captions if self._turn == 0 else ():
            self._emit(at - 0.02, f"{TRANSCRIPTION}.delta", item_id="turn0", delta=delta)

    def _end_turn(self):
        if self._overlapped and self.during_answer == "resume":
            self._respond(ANSWER[24:])
        elif not self._overlapped or self.during_answer in ("interrupt", "queue"):
            item, text = f"turn{self._turn}", self.transcripts[self._turn % len(self.transcripts)]
            self._turn += 1
            self._emit(0, "input_audio_buffer.committed", item_id=item)
            self._emit(0.1, f"{TRANSCRIPTION}.completed", item_id=item, transcript=text)
            if self.prompts:
                self._respond("The museum opens.")  # as an LLM may repeat what it has said

    def _respond(self, text, after=0):
        name = self._response_id = f"response{next(self._ids)}"
        seconds = min(len(text) / LETTERS_A_SECOND, self.longest_answer)
        self._emit(after, "response.created", response={"id": name})
        after += self.thinking
        self._emit(after, "response.output_audio_transcript.delta", response_id=name, delta=text)
        for _ in range(2):
            self._audio(after, name, seconds / 2)
        self._emit(after, "response.done", response={"id": name, "status": "completed"})
        self._playing_until = self.now + after + seconds

    def _audio(self, after, name, seconds):
        audio = pack(np.full(int(seconds * RATES[self.form]), 0.5), self.form)
        fields = {"response_id": name, "item_id": f"item-{name}"}
        self._emit(
            after, "response.output_audio.delta", delta=base64.b64encode(audio).decode(), **fields
        )

    def _emit(self, after, kind, **fields):
        heapq.heappush(self._outbox, (self.now + after, next(self._ids), {"type": kind, **fields}))
