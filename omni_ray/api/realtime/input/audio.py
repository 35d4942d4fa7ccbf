"""The `input_audio_buffer` events: splits the audio into turns, commits them, detects barge-in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from omni_ray.api.realtime.conversation.client_items import start_transcribing
from omni_ray.api.realtime.conversation.items import Item
from omni_ray.api.realtime.input.buffer import InputAudioBuffer
from omni_ray.api.realtime.input.transcripts import TranscriptQueue
from omni_ray.api.realtime.input.turns import PAUSE, TurnDetector, TurnEvent, milliseconds, samples
from omni_ray.api.realtime.jobs import TranscribeRequest, TranscriptionJob
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import RealtimeError, new_id
from omni_ray.media.raw import bytes_a_second
from omni_ray.media.vad import FRAME, SAMPLE_RATE
from omni_ray.payload import Array
from omni_ray.pipeline import Span

SHORTEST_MS = 100
STEP = 1  # second of audio at a time, so that a long append does not block the event loop
IDLE_SECONDS = 30  # of audio without speech, kept in case the client commits it


@dataclass(eq=False)
class Turn:
    """A user's turn. Its item is made at a pause, so that jobs start before the turn is over."""

    id: str = field(default_factory=lambda: new_id("item"))
    item: Item | None = None
    transcription: TranscriptionJob | None = None
    silent_from: float = 0.0
    ended_at: float = 0.0

    @property
    def spans(self) -> list[Span]:
        spans = self.transcription.spans if self.transcription else []
        vad_wait = Span("vad", "listen", self.silent_from, self.ended_at, self.ended_at)
        return [vad_wait, *spans] if self.ended_at > self.silent_from else list(spans)


class TurnListener(Protocol):
    """What the input tells the output side. `ResponseScheduler` implements it."""

    def on_audio(self, audio: Array) -> None: ...

    def barge_in(self) -> None: ...

    def on_commit(self, turn: Turn, create_response: bool) -> None: ...


class AudioInputStream:
    def __init__(
        self, state: SessionState, listener: TurnListener, new_detector: Callable[[], TurnDetector]
    ) -> None:
        self.turn: Turn | None = None  # while the user speaks
        self.buffer = InputAudioBuffer()
        self.transcripts = TranscriptQueue(state)
        self._state = state
        self._listener = listener
        self._new_detector = new_detector
        self._detector = new_detector()
        self._max_seconds = state.service.args.limits.buffer_seconds

    def append(self, data: bytes) -> None:
        self._state.service.pipeline.spec("transcribe", "audio")
        form = self._state.settings.input.format.type
        seconds = self.buffer.seconds + len(data) / bytes_a_second(form)
        if seconds > self._max_seconds and not self._drains_itself:
            problem = f"the buffer holds at most {self._max_seconds:g} s; commit or clear it"
            raise RealtimeError("input_audio_buffer_full", problem, "audio")
        self.buffer.put(data, form)

    def process(self) -> None:
        """Run turn detection on the next `STEP` of appended audio."""
        buffer, position = self.buffer, self.buffer.end
        room = self._max_seconds - buffer.seconds if self.turn else STEP
        audio = buffer.read(min(STEP, max(room, FRAME / SAMPLE_RATE)))
        self._listener.on_audio(audio)
        detection = self._state.settings.input.turn_detection
        for event in self._detector.detect(audio, position, detection):
            self._on_turn_event(event)
        if self.turn and buffer.seconds >= self._max_seconds:
            self._on_turn_event(TurnEvent("stopped", buffer.end))
            self._detector = self._new_detector()
        elif self._drains_itself and not self.turn:
            buffer.drop(buffer.end - int(min(IDLE_SECONDS, self._max_seconds) * SAMPLE_RATE))

    def commit(self) -> None:
        self.buffer.flush()
        if (size := self.buffer.end - self.buffer.start) < samples(SHORTEST_MS):
            problem = f"the buffer has {milliseconds(size)} ms of audio, and needs {SHORTEST_MS}"
            raise RealtimeError("input_audio_buffer_commit_empty", problem)
        turn = self.turn or Turn()
        self._reset_detection()
        self._make_item(turn, self.buffer.end)
        turn.silent_from = turn.ended_at = self._state.clock()
        self.buffer.clear()
        self._commit(turn, create_response=False)

    def clear(self) -> None:
        self._reset_detection()
        self.buffer.clear()
        self._state.outbox.send("input_audio_buffer.cleared")

    def on_settings_changed(self) -> None:
        """Stop detection if it is off, or discard a speculative transcript with stale options."""
        settings, turn = self._state.settings, self.turn
        request = turn.transcription.request if turn and turn.transcription else None
        wanted = settings.asr, settings.transcribe_options
        is_stale = (
            isinstance(request, TranscribeRequest) and (request.model, request.options) != wanted
        )
        if not settings.input.turn_detection:
            self._reset_detection()
        elif turn and is_stale:
            turn.item = turn.transcription = None

    @property
    def _drains_itself(self) -> bool:
        return bool(self._state.settings.input.turn_detection) or self._state.settings.duplex

    def _on_turn_event(self, event: TurnEvent) -> None:
        detection = self._state.settings.input.turn_detection
        if event.kind == "started":
            self.turn = Turn()
            self.buffer.drop(event.position)
            self._send("speech_started", self.turn, audio_start_ms=milliseconds(self.buffer.start))
            if detection and detection.interrupt_response:
                self._listener.barge_in()
            return
        turn = self.turn
        assert turn
        if event.kind == "resumed":
            turn.item = turn.transcription = None
        elif event.kind == "paused":
            self._make_item(turn, event.position)
            turn.silent_from -= PAUSE * FRAME / SAMPLE_RATE
        else:
            if not turn.item:
                self._make_item(turn, event.position)
            turn.ended_at = self._state.clock()
            self._end_turn(event.position)
            self.buffer.drop(event.position)
            self._commit(turn, bool(detection and detection.create_response))

    def _make_item(self, turn: Turn, end: int) -> None:
        part = start_transcribing(self.buffer.until(end), self._state.settings)
        turn.item, turn.transcription = Item("user", [part], turn.id), part.transcription
        turn.silent_from = self._state.clock()

    def _reset_detection(self) -> None:
        self._end_turn(self.buffer.end)
        self._detector = self._new_detector()

    def _end_turn(self, position: int) -> None:
        if self.turn:
            self._send("speech_stopped", self.turn, audio_end_ms=milliseconds(position))
            self.turn = None

    def _commit(self, turn: Turn, create_response: bool) -> None:
        history, item = self._state.history, turn.item
        assert item
        history.add(item)
        self._send("committed", turn, previous_item_id=history.previous_id(item))
        history.announce(item, "added", "done")
        self.transcripts.add(item)
        self._listener.on_commit(turn, create_response)

    def _send(self, kind: str, turn: Turn, **fields: object) -> None:
        self._state.outbox.send(f"input_audio_buffer.{kind}", item_id=turn.id, **fields)
