"""Follows the user's turn: when it begins, whether it interrupts, and when it is over."""

from collections.abc import Callable
from typing import Protocol

from omni_ray.api.realtime.input.buffer import InputAudioBuffer
from omni_ray.api.realtime.input.end_of_turn import EndOfTurn, longest_silence_ms
from omni_ray.api.realtime.input.overlap import Overlap
from omni_ray.api.realtime.input.overlap_verdict import PlayingAnswer
from omni_ray.api.realtime.input.pause import Pause, Wait
from omni_ray.api.realtime.input.turns import PAUSE, TurnDetector, TurnEvent, milliseconds, samples
from omni_ray.api.realtime.input.user_turn import Turn
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.schemas.session import TurnDetection
from omni_ray.media.vad import FRAME, SAMPLE_RATE
from omni_ray.payload import Array

STEP = 1  # second of audio at a time, so that a long append does not block the event loop
FINE_STEP = 0.064  # where a model's verdict may come between one step and the next
NEVER_MS = 10**9
MUTED_SECONDS = 1  # without audio, after which speech that is in doubt is taken to have paused


class TurnListener(Protocol):
    """The output side, as the input sees it. `ResponseScheduler` implements it."""

    @property
    def quiet_from(self) -> float | None: ...

    def playing_answer(self) -> PlayingAnswer | None: ...

    def on_audio(self, audio: Array) -> None: ...

    def barge_in(self, turn: Turn | None = None) -> None: ...

    def on_commit(self, turn: Turn, create_response: bool) -> None: ...


class TurnTracker:
    """Sends `speech_started` and `speech_stopped`, and hands each finished turn to `commit`."""

    def __init__(
        self,
        state: SessionState,
        buffer: InputAudioBuffer,
        listener: TurnListener,
        new_detector: Callable[[], TurnDetector],
        commit: Callable[[Turn], None],
    ) -> None:
        self.current: Turn | None = None  # while there is speech, announced or not
        self._state = state
        self._settings = state.settings  # before the latest update
        self._buffer = buffer
        self._listener = listener
        self._new_detector = new_detector
        self._detector = new_detector()
        self._commit = commit
        self._read_at = state.clock()
        self._muted_pause: Pause | None = None  # of which the detector knows nothing

    @property
    def announced(self) -> Turn | None:
        """The turn in which the user speaks, as far as the client knows."""
        return self.current if self.current and self.current.announced else None

    @property
    def held(self) -> bool:
        """Whether the audio has run ahead of a verdict, which must come before any more is read."""
        if not (turn := self.current):
            return False
        if turn.overlap and (wait := turn.overlap.wait):
            return wait.is_outrun(self._buffer.end, self._state.clock())
        return bool(turn.pause and turn.pause.holds_input)

    @property
    def wake_at(self) -> float | None:
        if not (turn := self.current):
            return None
        if turn.overlap and turn.overlap.wait:
            return turn.overlap.wait.deadline
        if turn.pause:
            return turn.pause.wake_at
        may_be_muted = turn.is_in_doubt and not self._buffer.has_unread
        return self._read_at + MUTED_SECONDS if may_be_muted else None

    @property
    def step(self) -> float:
        """The most seconds of audio that `detect` should take next."""
        quiet_from = self._listener.quiet_from
        is_answering = quiet_from is None or quiet_from > self._state.clock()
        may_overlap = self._needs_words and is_answering and not self.current
        return FINE_STEP if self._silence_is_weighed or may_overlap else STEP

    def detect(self, audio: Array, position: int) -> None:
        """Take the next audio, which begins at that sample and is in the buffer already."""
        self._read_at = self._state.clock()
        if self.current and self._muted_pause and self.current.pause is self._muted_pause:
            self._on_turn_event(TurnEvent("resumed", position + FRAME))
        for event in self._detector.detect(audio, position, self._vad_config):
            self._on_turn_event(event)

    def advance(self) -> None:
        """Act on new transcripts, and on the clock."""
        turn, detection = self.current, self._detection
        if turn and turn.overlap and turn.is_in_doubt:
            is_muted = self._state.clock() >= self._read_at + MUTED_SECONDS
            if is_muted and not (turn.pause or turn.overlap.probe or self._buffer.has_unread):
                self._on_turn_event(TurnEvent("paused", self._buffer.end))
                self._muted_pause = turn.pause
            self._probe(turn, turn.overlap)
        if turn and detection and self._pause_ends_turn(turn, detection):
            self.stop(turn)

    def stop(self, turn: Turn) -> None:
        """End the turn here, although the detector has not."""
        self._stop_turn(turn, self._buffer.end)
        self._detector = self._new_detector()

    def reset(self) -> None:
        """Forget the turn, without a commit."""
        self._end_turn(self._buffer.end)
        self._detector = self._new_detector()

    def on_settings_changed(self) -> None:
        """Stop detection if it is off, or redo a draft that was made with other settings."""
        old, new, turn = self._settings, self._state.settings, self.announced
        self._settings = new
        if not new.input.turn_detection:
            self.reset()
        elif turn and _draft_settings(old) != _draft_settings(new):
            self._start_draft(turn)

    @property
    def _detection(self) -> TurnDetection | None:
        return self._state.settings.input.turn_detection

    @property
    def _is_semantic(self) -> bool:
        return bool(self._detection and self._detection.type == "semantic_vad")

    @property
    def _silence_is_weighed(self) -> bool:
        """Whether `_pause_ends_turn` ends turns now, and the detector's own timer does not."""
        return self._is_semantic or bool(self.current and self.current.is_in_doubt)

    @property
    def _vad_config(self) -> TurnDetection | None:
        if self._detection and self._silence_is_weighed:
            return self._detection.model_copy(update={"silence_duration_ms": NEVER_MS})
        return self._detection

    @property
    def _needs_words(self) -> bool:
        """Whether it takes words to interrupt an answer, and not just a voice."""
        detection = self._detection
        return bool(detection and detection.interrupt_response and detection.barge_in == "words")

    def _on_turn_event(self, event: TurnEvent) -> None:
        if event.kind == "started":
            self._start_turn(event.position)
            return
        turn, now = self.current, self._state.clock()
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
        turn = self.current = Turn()
        self._buffer.drop(position)
        if self._detection and self._needs_words and self._listener.playing_answer():
            onset = position + samples(self._detection.prefix_padding_ms)
            turn.overlap = Overlap(self._state, self._buffer, self._listener.playing_answer, onset)
        else:
            self._announce(turn)

    def _probe(self, turn: Turn, overlap: Overlap) -> None:
        overlap.advance(turn.pause.start if turn.pause else None)
        if not turn.announced:
            if overlap.verdict != "no":
                self._announce(turn)
            else:
                self._buffer.drop(overlap.start)
        elif turn.draft and not (turn.draft.pending or overlap.probe):
            overlap.review(turn.draft.current_text)

    def _announce(self, turn: Turn) -> None:
        """Send `speech_started`, at which clients drop the audio that they have yet to play."""
        turn.announced = True
        turn.send(
            self._state.outbox, "speech_started", audio_start_ms=milliseconds(self._buffer.start)
        )
        if self._detection and self._detection.interrupt_response:
            self._listener.barge_in(turn)
        self._start_draft(turn)

    def _start_draft(self, turn: Turn) -> None:
        """Transcribe the turn up to its pause, if it is in one."""
        turn.discard_draft()
        if turn.pause:
            turn.make_item(self._buffer.until(turn.pause.wait.position), self._state)
            if turn.draft and self._is_semantic:
                turn.end_of_turn = EndOfTurn(self._state, turn.draft)

    def _pause_ends_turn(self, turn: Turn, detection: TurnDetection) -> bool:
        if not turn.pause or (turn.overlap and turn.overlap.probe):
            return False
        needed_ms: int | None = detection.silence_duration_ms
        if turn.is_in_doubt and turn.draft and turn.draft.pending:
            needed_ms = None
        elif turn.end_of_turn and not turn.is_in_doubt:
            needed_ms = turn.end_of_turn.silence_ms(detection)
        elif not (turn.overlap or turn.end_of_turn):
            turn.pause.wake_at, turn.pause.holds_input = None, False
            return False  # `server_vad` goes by the audio alone
        return turn.pause.has_lasted(needed_ms, self._buffer.end, self._state.clock())

    def _stop_turn(self, turn: Turn, position: int) -> None:
        """Commit the turn. One that was never announced is dropped without an event."""
        self._end_turn(position)
        if turn.announced:
            turn.ended_at = self._state.clock()
            if not turn.item:
                turn.make_item(self._buffer.until(position), self._state)
                turn.silent_from = turn.ended_at
            self._commit(turn)
        self._buffer.drop(position)

    def _end_turn(self, position: int) -> None:
        if self.announced:
            self.announced.send(
                self._state.outbox, "speech_stopped", audio_end_ms=milliseconds(position)
            )
        self.current = None


def _draft_settings(settings: SessionSettings) -> tuple[object, ...]:
    detection = settings.input.turn_detection
    return settings.asr, settings.transcribe_options, detection and detection.type
