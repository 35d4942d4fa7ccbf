"""The responses of a session in which the model hears everything, and decides when to speak."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from omni_ray.api.inputs.body import check_length
from omni_ray.api.realtime.conversation.items import Item, Picture, Utterance
from omni_ray.api.realtime.input.audio import Turn
from omni_ray.api.realtime.jobs import Converse, Run
from omni_ray.api.realtime.output.duplex_stream import End, Sound, Speaker, Words
from omni_ray.api.realtime.output.replies import Replies
from omni_ray.api.realtime.output.response import Order, Response
from omni_ray.api.realtime.settings import VOICE, Settings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import Refusal
from omni_ray.errors import FallenBehind, InvalidRequest
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array, Payload

UNITS_AT_WORK = 3
LONGEST_NOTE = 1000  # characters that are typed within one unit


class DuplexReplies(Replies):
    def __init__(self, shared: SessionState) -> None:
        super().__init__(shared)
        self._run: Run | None = None
        self._conversation = Converse("", None)
        self._speaker = Speaker(False)
        self._partial: Array = np.zeros(0, np.float32)
        self._waiting: deque[Array] = deque()
        self._besides: dict[str, Any] = {}  # goes with the next unit
        self._sent = 0
        self._behind = False

    @property
    def runs(self) -> list[Run]:
        return [self._run] if self._run else []

    def heard(self, audio: Array) -> None:
        shared = self._shared
        if not self._run:
            self._conversation = Converse(
                shared.settings.fields.instructions, shared.settings.voice
            )
            self._run, self._speaker = Run(self._conversation), Speaker(shared.settings.spoken)
        self._partial = np.concatenate([self._partial, audio])
        while len(self._partial) >= SAMPLE_RATE:
            unit, self._partial = np.split(self._partial, [SAMPLE_RATE])
            self._waiting.append(unit)
        self._send()
        while len(self._waiting) > (most := shared.service.args.limits.backlog_seconds):
            self._waiting.popleft()
            if not self._behind:
                problem = f"the model is over {most:g} s behind, so it will miss some audio"
                shared.outbox.error(FallenBehind(problem))
            self._behind = True

    def admit(self, item: Item) -> None:
        if item.role != "user" or any(isinstance(part, Utterance) for part in item.parts):
            raise InvalidRequest("in duplex, an item is a user's text or image", "item")
        text = "\n".join(filter(None, [self._besides.get("text"), item.words]))
        check_length(len(text), LONGEST_NOTE, "item.content")
        self._besides["text"] = text or None
        for part in item.parts:
            if isinstance(part, Picture):
                self._besides["frames"], part.frames = part.frames, None

    def allow(self, settings: Settings) -> None:
        old = self._shared.settings
        fixed = {
            "instructions": settings.fields.instructions == old.fields.instructions,
            "output_modalities": settings.spoken == old.spoken,
            VOICE: settings.voice == old.voice,
        }
        for param in (param for param, same in fixed.items() if self._run and not same):
            raise Refusal("cannot_update_in_duplex", f"set {param} before the first audio", param)

    def create(self, order: Order) -> None:
        raise Refusal("cannot_create_in_duplex", "in duplex, the model decides when to speak")

    def committed(self, turn: Turn, wants_answer: bool) -> None:
        """The model has heard the turn already."""

    def interrupt(self) -> None:
        """Whether to give way is the model's choice."""

    def hush(self, in_turn: bool) -> None:
        super().hush(in_turn)
        self._silence()

    def cancel(
        self, chosen: Callable[[Response], bool], reason: str = "client_cancelled"
    ) -> list[Response]:
        if stopped := super().cancel(chosen, reason):
            self._silence()
        return stopped

    def advance(self, turn: Turn | None) -> None:
        if not (run := self._run):
            return
        while run.chunks:
            for output in self._speaker.take(run.chunks.pop(0)):
                self._tell(output)
        if run.error:
            while self._open:
                self._open.pop().fail(run.error)
            raise run.error  # what the model had heard is gone, so the session ends
        self._send()

    def _silence(self) -> None:
        self._speaker.cancel(self._sent)
        self._besides["hush"] = True

    def _send(self) -> None:
        while self._waiting and self._sent - self._speaker.answered < UNITS_AT_WORK:
            unit = Payload(self._besides, audio=self._waiting.popleft(), sample_rate=SAMPLE_RATE)
            self._conversation.units.put_nowait(unit)
            self._besides, self._sent = {}, self._sent + 1
        self._behind &= bool(self._waiting)

    def _tell(self, output: Words | Sound | End) -> None:
        shared = self._shared
        if not self._open:
            self._open.append(
                Response(Order(shared.settings, [], shared.clock()), shared, self.playhead)
            )
        match output:
            case Words(text):
                self._open[0].take(Payload(text=text))
            case Sound(audio, rate, marks):
                words = [mark._asdict() for mark in marks]
                self._open[0].take(Payload(audio=audio, sample_rate=rate, words=words))
            case End():
                self._open.pop().finish()
