"""The `input_audio_buffer` events: splits the audio into turns, commits them, detects barge-in."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from omni_ray.api.realtime.conversation.client_items import start_transcribing
from omni_ray.api.realtime.conversation.items import Item
from omni_ray.api.realtime.input.buffer import InputAudioBuffer
from omni_ray.api.realtime.input.captions import Captioner
from omni_ray.api.realtime.input.end_of_turn import EndOfTurn, longest_silence_ms
from omni_ray.api.realtime.input.idle import IdleTimer
from omni_ray.api.realtime.input.overlap import Overlap
from omni_ray.api.realtime.input.overlap_verdict import PlayingAnswer
from omni_ray.api.realtime.input.pause import Pause, Wait
from omni_ray.api.realtime.input.transcripts import TranscriptQueue
from omni_ray.api.realtime.input.turns import PAUSE, TurnDetector, TurnEvent, milliseconds, samples
from omni_ray.api.realtime.input.user_turn import Turn
from omni_ray.api.realtime.jobs import AnyJob
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import RealtimeError, new_id
from omni_ray.api.schemas.session import TurnDetection
from omni_ray.media.raw import bytes_a_second
from omni_ray.media.vad import FRAME, SAMPLE_RATE
from omni_ray.payload import Array

SHORTEST_MS = 100
STEP = 1  # second of audio at a time, so that a long append does not block the event loop
FINE_STEP = 0.064  # where a model's verdict may come between one step and the next
IDLE_SECONDS = 30  # of audio without speech, kept in case the client commits it
NEVER_MS = 10**9


class TurnListener(Protocol):
    """The output side, as the input sees it. `ResponseScheduler` implements it."""

    @property
    def quiet_from(self) -> float | None: ...

    def playing_answer(self) -> PlayingAnswer | None: ...

    def on_audio(self, audio: Array) -> None: ...

    def barge_in(self, turn: Turn | None = None) -> None: ...

    def on_commit(self, turn: Turn, create_response: bool) -> None: ...


class AudioInputStream:
    def __init__(
        self, state: SessionState, listener: TurnListener, new_detector: Callable[[], TurnDetector]
    ) -> None:
        self.buffer = InputAudioBuffer()
        self.transcripts = TranscriptQueue(state)
        self._state = state
        self._listener = listener
        self._new_detector = new_detector
        self._detector = new_detector()
        self._captions = Captioner(state, self.buffer, self.transcripts)
        self._idle = IdleTimer(state)
        self._turn: Turn | None = None  # while there is speech, announced or not
        self._manual_id = new_id("item")  # of the next commit that no VAD began
        self._max_seconds = state.service.args.limits.buffer_seconds

    @property
    def turn(self) -> Turn | None:
        """The turn in which the user speaks, as far as the client knows."""
        return self._turn if self._turn and self._turn.announced else None

    @property
    def jobs(self) -> list[AnyJob]:
        turn_jobs = self._turn.jobs if self._turn else []
        return [*self.transcripts.jobs, *turn_jobs, *self._captions.jobs]

    @property
    def held(self) -> bool:
        """Whether the audio has run ahead of a verdict, which must come before any more is read."""
        if not (turn := self._turn):
            return False
        if turn.overlap and (wait := turn.overlap.wait):
            return wait.is_outrun(self.buffer.end, self._state.clock())
        return bool(turn.pause and turn.pause.holds_input)

    @property
    def wake_at(self) -> float | None:
        """When to `advance`, even if nothing else happens."""
        if not (turn := self._turn):
            return self._idle.wake_at
        if turn.overlap and turn.overlap.wait:
            return turn.overlap.wait.deadline
        return turn.pause.wake_at if turn.pause else None

    def append(self, data: bytes) -> None:
        self._state.service.pipeline.spec("transcribe", "audio")
        form = self._state.settings.input.format.type
        seconds = self.buffer.seconds + len(data) / bytes_a_second(form)
        if seconds > self._max_seconds and not self._drains_itself:
            problem = f"the buffer holds at most {self._max_seconds:g} s; commit or clear it"
            raise RealtimeError("input_audio_buffer_full", problem, "audio")
        self.buffer.put(data, form)

    def process(self) -> None:
        """Run turn detection on the next step of appended audio."""
        buffer, position, state = self.buffer, self.buffer.end, self._state
        room = self._max_seconds - buffer.seconds if self.turn else STEP
        seconds = min(self._step, max(room, FRAME / SAMPLE_RATE))
        audio = buffer.read(seconds, partial(state.cleaner.process, settings=state.settings))
        self._listener.on_audio(audio)
        for event in self._detector.detect(audio, position, self._vad_config):
            self._on_turn_event(event)
        if self.turn and buffer.seconds >= self._max_seconds:
            self._stop_turn(self.turn, buffer.end)
            self._detector = self._new_detector()
        elif self._drains_itself and not self._turn:
            buffer.drop(buffer.end - int(min(IDLE_SECONDS, self._max_seconds) * SAMPLE_RATE))

    def advance(self) -> None:
        """Act on new transcripts and on the clock: interrupt, end a turn, and caption."""
        turn, detection = self._turn, self._detection
        if turn and turn.overlap and turn.is_in_doubt:
            self._probe(turn, turn.overlap)
        if turn and detection and self._pause_ends_turn(turn, detection):
            self._stop_turn(turn, self.buffer.end)
            self._detector = self._new_detector()
        if turn := self.turn:
            self._captions.advance(turn.id, turn.draft)
        else:
            self._captions.advance(None if self._drains_itself else self._manual_id, None)
        self.transcripts.advance()

    def check_idle(self) -> None:
        """Commit the silence, if it has lasted `idle_timeout_ms`."""
        quiet_from = None if self._turn else self._listener.quiet_from
        if self._idle.has_expired(quiet_from, self.buffer.end):
            self._time_out()

    def commit(self) -> None:
        self.buffer.flush()
        if (size := self.buffer.end - self.buffer.start) < samples(SHORTEST_MS):
            problem = f"the buffer has {milliseconds(size)} ms of audio, and needs {SHORTEST_MS}"
            raise RealtimeError("input_audio_buffer_commit_empty", problem)
        turn = self.turn or Turn(self._manual_id)
        self._reset_detection()
        self._make_item(turn, self.buffer.end)
        turn.silent_from = turn.ended_at = self._state.clock()
        self.buffer.clear()
        self._commit(turn, create_response=False)

    def clear(self) -> None:
        self._reset_detection()
        self.buffer.clear()
        self._manual_id = new_id("item")
        self._state.outbox.send("input_audio_buffer.cleared")

    def on_settings_changed(self, old: SessionSettings) -> None:
        """Stop detection if it is off, or redo a draft that was made with other settings."""
        new, turn = self._state.settings, self.turn
        if not new.input.turn_detection:
            self._reset_detection()
        elif turn and _draft_settings(old) != _draft_settings(new):
            self._start_draft(turn)

    @property
    def _detection(self) -> TurnDetection | None:
        return self._state.settings.input.turn_detection

    @property
    def _drains_itself(self) -> bool:
        return bool(self._detection) or self._state.settings.duplex

    @property
    def _is_semantic(self) -> bool:
        return bool(self._detection and self._detection.type == "semantic_vad")

    @property
    def _silence_is_weighed(self) -> bool:
        """Whether `_pause_ends_turn` ends turns now, and the detector's own timer does not."""
        return self._is_semantic or bool(self._turn and self._turn.is_in_doubt)

    @property
    def _vad_config(self) -> TurnDetection | None:
        if self._detection and self._silence_is_weighed:
            return self._detection.model_copy(update={"silence_duration_ms": NEVER_MS})
        return self._detection

    @property
    def _step(self) -> float:
        quiet_from = self._listener.quiet_from
        is_answering = quiet_from is None or quiet_from > self._state.clock()
        may_overlap = self._needs_words and is_answering and not self._turn
        return FINE_STEP if self._silence_is_weighed or may_overlap else STEP

    @property
    def _needs_words(self) -> bool:
        """Whether it takes words to interrupt an answer, and not just a voice."""
        detection = self._detection
        return bool(detection and detection.interrupt_response and detection.barge_in == "words")

    def _on_turn_event(self, event: TurnEvent) -> None:
        if event.kind == "started":
            self._start_turn(event.position)
            return
        turn, now = self._turn, self._state.clock()
        assert turn and self._detection
        if event.kind == "resumed":
            turn.pause = None
            turn.discard_draft()
            if turn.overlap:
                turn.overlap.on_voice(event.position - FRAME)
        elif event.kind == "paused":
            wait = Wait(event.position, now, now + longest_silence_ms(self._detection) / 1000)
            turn.pause = Pause(event.position - PAUSE * FRAME, wait)
            turn.silent_from = now - PAUSE * FRAME / SAMPLE_RATE
            if turn.announced:
                self._start_draft(turn)
        else:
            self._stop_turn(turn, event.position)

    def _start_turn(self, position: int) -> None:
        turn = self._turn = Turn()
        self.buffer.drop(position)
        if self._detection and self._needs_words and self._listener.playing_answer():
            onset = position + samples(self._detection.prefix_padding_ms)
            turn.overlap = Overlap(self._state, self.buffer, self._listener.playing_answer, onset)
        else:
            self._announce(turn)

    def _probe(self, turn: Turn, overlap: Overlap) -> None:
        overlap.advance(turn.pause.start if turn.pause else None)
        if not turn.announced:
            if overlap.verdict != "no":
                self._announce(turn)
            else:
                self.buffer.drop(overlap.start)

    def _announce(self, turn: Turn) -> None:
        """Send `speech_started`, at which clients drop the audio that they have yet to play."""
        turn.announced = True
        self._send("speech_started", turn, audio_start_ms=milliseconds(self.buffer.start))
        if self._detection and self._detection.interrupt_response:
            self._listener.barge_in(turn)
        self._start_draft(turn)

    def _start_draft(self, turn: Turn) -> None:
        """Transcribe the turn up to its pause, if it is in one."""
        turn.discard_draft()
        if turn.pause:
            self._make_item(turn, turn.pause.wait.position)
            if turn.draft and self._is_semantic:
                turn.end_of_turn = EndOfTurn(self._state, turn.draft)

    def _pause_ends_turn(self, turn: Turn, detection: TurnDetection) -> bool:
        if not turn.pause or (turn.overlap and turn.overlap.probe):
            return False
        needed_ms: int | None = detection.silence_duration_ms
        if turn.end_of_turn and not turn.is_in_doubt:
            needed_ms = turn.end_of_turn.silence_ms(detection)
        elif not (turn.overlap or turn.end_of_turn):
            return False  # `server_vad` goes by the audio alone
        return turn.pause.has_lasted(needed_ms, self.buffer.end, self._state.clock())

    def _stop_turn(self, turn: Turn, position: int) -> None:
        """Commit the turn. One that was never announced is dropped without an event."""
        self._end_turn(position)
        if turn.announced:
            turn.ended_at = self._state.clock()
            if not turn.item:
                self._make_item(turn, position)
                turn.silent_from = turn.ended_at
            self._commit(turn, bool(self._detection and self._detection.create_response))
        self.buffer.drop(position)

    def _time_out(self) -> None:
        turn, buffer = Turn(timed_out=True), self.buffer
        start, end = milliseconds(self._idle.start), milliseconds(buffer.end)
        self._send("timeout_triggered", turn, audio_start_ms=start, audio_end_ms=end)
        buffer.drop(self._idle.start)
        self._make_item(turn, buffer.end)
        turn.silent_from = turn.ended_at = self._state.clock()
        buffer.drop(buffer.end)
        self._commit(turn, bool(self._detection and self._detection.create_response))

    def _make_item(self, turn: Turn, end: int) -> None:
        state = self._state
        part = start_transcribing(self.buffer.until(end), state.settings, state.speech_context)
        turn.item, turn.transcription = Item("user", [part], turn.id), part.transcription

    def _reset_detection(self) -> None:
        self._end_turn(self.buffer.end)
        self._detector = self._new_detector()

    def _end_turn(self, position: int) -> None:
        if self.turn:
            self._send("speech_stopped", self.turn, audio_end_ms=milliseconds(position))
        self._turn = None

    def _commit(self, turn: Turn, create_response: bool) -> None:
        history, item = self._state.history, turn.item
        assert item
        history.add(item)
        self._send("committed", turn, previous_item_id=history.previous_id(item))
        history.announce(item, "added", "done")
        self._manual_id = new_id("item")
        self._captions.on_commit(item)
        self.transcripts.add(item)
        self._listener.on_commit(turn, create_response)

    def _send(self, kind: str, turn: Turn, **fields: object) -> None:
        self._state.outbox.send(f"input_audio_buffer.{kind}", item_id=turn.id, **fields)


def _draft_settings(settings: SessionSettings) -> tuple[object, ...]:
    detection = settings.input.turn_detection
    return settings.asr, settings.transcribe_options, detection and detection.type
