"""The `input_audio_buffer` events: appends, commits, clears and the idle timeout."""

from collections.abc import Callable
from functools import partial

from omni_ray.api.realtime.input.buffer import InputAudioBuffer
from omni_ray.api.realtime.input.captions import Captioner
from omni_ray.api.realtime.input.idle import IdleTimer
from omni_ray.api.realtime.input.transcripts import TranscriptQueue
from omni_ray.api.realtime.input.turn_tracker import TurnListener, TurnTracker
from omni_ray.api.realtime.input.turns import TurnDetector, milliseconds, samples
from omni_ray.api.realtime.input.user_turn import Turn
from omni_ray.api.realtime.jobs import AnyJob
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import RealtimeError, new_id
from omni_ray.media.raw import RawAudio, bytes_a_second
from omni_ray.media.vad import FRAME, SAMPLE_RATE

SHORTEST_MS = 100
IDLE_SECONDS = 30  # of audio without speech, kept in case the client commits it


class AudioInputStream:
    def __init__(
        self, state: SessionState, listener: TurnListener, new_detector: Callable[[], TurnDetector]
    ) -> None:
        self.buffer = InputAudioBuffer()
        self.transcripts = TranscriptQueue(state)
        self.turns = TurnTracker(state, self.buffer, listener, new_detector, self._commit_detected)
        self._state = state
        self._listener = listener
        self._captions = Captioner(state, self.buffer, self.transcripts)
        self._idle = IdleTimer(state)
        self._manual_id = new_id("item")  # of the next commit that no VAD began
        self._max_seconds = state.service.args.limits.buffer_seconds

    @property
    def turn(self) -> Turn | None:
        return self.turns.announced

    @property
    def jobs(self) -> list[AnyJob]:
        turn_jobs = self.turns.current.jobs if self.turns.current else []
        return [*self.transcripts.jobs, *turn_jobs, *self._captions.jobs]

    @property
    def wake_at(self) -> float | None:
        """When to `advance`, even if nothing else happens."""
        return self.turns.wake_at if self.turns.current else self._idle.wake_at

    def append(self, data: bytes) -> None:
        self._state.service.pipeline.spec("transcribe", "audio")
        form = self._state.settings.input.format.type
        seconds = self.buffer.seconds + len(data) / bytes_a_second(form)
        if seconds > self._max_seconds and not self._drains_itself:
            problem = f"the buffer holds at most {self._max_seconds:g} s; commit or clear it"
            raise RealtimeError("input_audio_buffer_full", problem, "audio")
        self.buffer.put(data, form)
        self._state.count_audio(len(data) / bytes_a_second(form))

    def hear(self, audio: RawAudio) -> None:
        """Take audio that flows without end, so a full buffer drops its oldest."""
        self.buffer.put(*audio)
        if not self._drains_itself:
            self.buffer.drop(self.buffer.end - int(self._max_seconds * SAMPLE_RATE))

    def hear_silence(self, seconds: float) -> None:
        """Stand in for audio that has not come, unless the client commits its own turns."""
        if self._drains_itself:
            self.hear(RawAudio(bytes(2 * round(seconds * SAMPLE_RATE)), "audio/pcm", SAMPLE_RATE))

    def process(self) -> None:
        """Run turn detection on the next step of appended audio."""
        buffer, position, state, turns = self.buffer, self.buffer.end, self._state, self.turns
        seconds = turns.step
        if turns.announced:
            seconds = min(seconds, max(self._max_seconds - buffer.seconds, FRAME / SAMPLE_RATE))
        audio = buffer.read(seconds, partial(state.cleaner.process, settings=state.settings))
        self._listener.on_audio(audio)
        turns.detect(audio, position)
        if turns.announced and buffer.seconds >= self._max_seconds:
            turns.stop(turns.announced)
        elif self._drains_itself and not turns.current:
            buffer.drop(buffer.end - int(min(IDLE_SECONDS, self._max_seconds) * SAMPLE_RATE))

    def advance(self) -> None:
        """Act on new transcripts and on the clock: interrupt, end a turn, and caption."""
        self.turns.advance()
        if turn := self.turns.announced:
            self._captions.advance(turn.id, turn.draft)
        else:
            self._captions.advance(None if self._drains_itself else self._manual_id, None)
        self.transcripts.advance()

    def check_idle(self) -> None:
        """Commit the silence, if it has lasted `idle_timeout_ms`."""
        quiet_from = None if self.turns.current else self._listener.quiet_from
        if self._idle.has_expired(quiet_from, self.buffer.end):
            self._time_out()

    def commit(self) -> None:
        self.buffer.flush()
        if (size := self.buffer.end - self.buffer.start) < samples(SHORTEST_MS):
            problem = f"the buffer has {milliseconds(size)} ms of audio, and needs {SHORTEST_MS}"
            raise RealtimeError("input_audio_buffer_commit_empty", problem)
        turn = self.turns.announced or Turn(self._manual_id)
        self.turns.reset()
        turn.make_item(self.buffer.until(self.buffer.end), self._state)
        turn.silent_from = turn.ended_at = self._state.clock()
        self.buffer.clear()
        self._commit(turn, create_response=False)

    def clear(self) -> None:
        self.turns.reset()
        self.buffer.clear()
        self._manual_id = new_id("item")
        self._state.outbox.send("input_audio_buffer.cleared")

    def on_settings_changed(self) -> None:
        self.turns.on_settings_changed()

    @property
    def _drains_itself(self) -> bool:
        return bool(self._state.settings.input.turn_detection) or self._state.settings.duplex

    def _time_out(self) -> None:
        turn, buffer = Turn(timed_out=True), self.buffer
        start, end = milliseconds(self._idle.start), milliseconds(buffer.end)
        turn.send(self._state.outbox, "timeout_triggered", audio_start_ms=start, audio_end_ms=end)
        buffer.drop(self._idle.start)
        turn.make_item(buffer.until(buffer.end), self._state)
        turn.silent_from = turn.ended_at = self._state.clock()
        buffer.drop(buffer.end)
        self._commit_detected(turn)

    def _commit_detected(self, turn: Turn) -> None:
        detection = self._state.settings.input.turn_detection
        self._commit(turn, bool(detection and detection.create_response))

    def _commit(self, turn: Turn, create_response: bool) -> None:
        history, item = self._state.history, turn.item
        assert item
        history.add(item)
        turn.send(self._state.outbox, "committed", previous_item_id=history.previous_id(item))
        history.announce(item, "added", "done")
        self._manual_id = new_id("item")
        self._captions.on_commit(item)
        self._listener.on_commit(turn, create_response)
