"""The user's audio, as turns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from omni_ray.api.realtime.conversation.client_items import utterance_of
from omni_ray.api.realtime.conversation.items import Item
from omni_ray.api.realtime.input.buffer import Buffer
from omni_ray.api.realtime.input.turns import PAUSE, Cue, TurnTaking, milliseconds, samples
from omni_ray.api.realtime.jobs import Hear, Run
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import Refusal, new_id
from omni_ray.media.raw import bytes_a_second
from omni_ray.media.vad import FRAME, SAMPLE_RATE
from omni_ray.payload import Array
from omni_ray.pipeline import Span

SHORTEST_MS = 100
STEP = 1  # second of audio at a time, so that a long append holds no one up
IDLE_SECONDS = 30  # of audio without speech, kept in case the client commits it


@dataclass(eq=False)
class Turn:
    """Its item is made at a pause, so that work starts while the pause is still being timed."""

    id: str = field(default_factory=lambda: new_id("item"))
    item: Item | None = None
    audio_input: Run | None = None
    silent_from: float = 0.0
    ended: float = 0.0

    @property
    def spans(self) -> list[Span]:
        wait = Span("vad", "listen", self.silent_from, self.ended, self.ended)
        return [wait] * (self.ended > self.silent_from) + (
            self.audio_input.spans if self.audio_input else []
        )


class Floor(Protocol):
    def heard(self, audio: Array) -> None: ...

    def interrupted(self) -> None: ...

    def committed(self, turn: Turn, wants_answer: bool) -> None: ...


class AudioInputStream:
    def __init__(
        self, shared: SessionState, floor: Floor, turn_taking: Callable[[], TurnTaking]
    ) -> None:
        self.turn: Turn | None = None  # while the user speaks
        self.buffer = Buffer()
        self._shared = shared
        self._floor = floor
        self._new_taker = turn_taking
        self._taker = turn_taking()
        self._limit = shared.service.args.limits.buffer_seconds

    def append(self, data: bytes) -> None:
        self._shared.service.pipeline.spec("transcribe", "audio")
        given = self._shared.settings.input
        seconds = self.buffer.seconds + len(data) / bytes_a_second(given.format.type)
        if seconds > self._limit and not (given.turn_detection or self._shared.settings.duplex):
            problem = f"the buffer holds at most {self._limit:g} s; commit or clear it"
            raise Refusal("input_audio_buffer_full", problem, "audio")
        self.buffer.put(data, given.format.type)

    def listen(self) -> None:
        buffer, rules = self.buffer, self._shared.settings.input.turn_detection
        position = buffer.end
        room = self._limit - buffer.seconds if self.turn else STEP
        audio = buffer.read(min(STEP, max(room, FRAME / SAMPLE_RATE)))
        self._floor.heard(audio)
        for cue in self._taker.hear(audio, position, rules):
            self._follow(cue)
        if self.turn and buffer.seconds >= self._limit:
            self._follow(Cue("ended", buffer.end))
            self._taker = self._new_taker()
        elif (rules or self._shared.settings.duplex) and not self.turn:
            buffer.drop(buffer.end - int(min(IDLE_SECONDS, self._limit) * SAMPLE_RATE))

    def commit(self) -> None:
        self.buffer.flush()
        if (held := self.buffer.end - self.buffer.start) < samples(SHORTEST_MS):
            problem = f"the buffer has {milliseconds(held)} ms of audio, and needs {SHORTEST_MS}"
            raise Refusal("input_audio_buffer_commit_empty", problem)
        turn = self.turn or Turn()
        self._restart()
        self._prepare(turn, self.buffer.end)
        turn.silent_from = turn.ended = self._shared.clock()
        self.buffer.clear()
        self._commit(turn, wants_answer=False)

    def clear(self) -> None:
        self._restart()
        self.buffer.clear()
        self._shared.outbox.send("input_audio_buffer.cleared")

    def settings_changed(self) -> None:
        settings, turn = self._shared.settings, self.turn
        early = turn.audio_input.work if turn and turn.audio_input else None
        if not settings.input.turn_detection:
            self._restart()
        elif turn and isinstance(early, Hear) and early.options != settings.audio_input:
            turn.item = turn.audio_input = None

    def _follow(self, cue: Cue) -> None:
        rules = self._shared.settings.input.turn_detection
        if cue.kind == "began":
            self.turn = Turn()
            self.buffer.drop(cue.at)
            self._shared.outbox.send(
                "input_audio_buffer.speech_started",
                item_id=self.turn.id,
                audio_start_ms=milliseconds(self.buffer.start),
            )
            if rules and rules.interrupt_response:
                self._floor.interrupted()
            return
        turn = self.turn
        assert turn
        if cue.kind == "resumed":
            turn.item = turn.audio_input = None
        elif cue.kind == "paused":
            self._prepare(turn, cue.at)
            turn.silent_from -= PAUSE * FRAME / SAMPLE_RATE
        else:
            if not turn.item:
                self._prepare(turn, cue.at)
            turn.ended = self._shared.clock()
            self._stop(cue.at)
            self.buffer.drop(cue.at)
            self._commit(turn, bool(rules and rules.create_response))

    def _prepare(self, turn: Turn, end: int) -> None:
        utterance = utterance_of(self.buffer.until(end), self._shared.settings)
        turn.item, turn.audio_input = Item("user", [utterance], turn.id), utterance.audio_input
        turn.silent_from = self._shared.clock()

    def _restart(self) -> None:
        self._stop(self.buffer.end)
        self._taker = self._new_taker()

    def _stop(self, position: int) -> None:
        if self.turn:
            self._shared.outbox.send(
                "input_audio_buffer.speech_stopped",
                item_id=self.turn.id,
                audio_end_ms=milliseconds(position),
            )
            self.turn = None

    def _commit(self, turn: Turn, wants_answer: bool) -> None:
        history, item = self._shared.history, turn.item
        assert item
        history.add(item)
        self._shared.outbox.send(
            "input_audio_buffer.committed",
            item_id=item.id,
            previous_item_id=history.previous_id(item),
        )
        history.announce(item, "added", "done")
        self._floor.committed(turn, wants_answer)
