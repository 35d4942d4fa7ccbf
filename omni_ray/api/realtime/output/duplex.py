"""Full duplex: the model takes all the input audio, and decides when to speak."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from omni_ray.api.inputs.body import check_length
from omni_ray.api.realtime.conversation.items import ImagePart, Item
from omni_ray.api.realtime.input.user_turn import Turn
from omni_ray.api.realtime.jobs import AnyJob, DuplexRequest, PipelineJob
from omni_ray.api.realtime.output.duplex_stream import DuplexAssembler, ReplyEnd, ReplyOutput
from omni_ray.api.realtime.output.response import Response, ResponseRequest
from omni_ray.api.realtime.output.scheduler import ResponseScheduler
from omni_ray.api.realtime.settings import VOICE, SessionSettings
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import RealtimeError
from omni_ray.errors import FallenBehind, InvalidRequest
from omni_ray.media.resample import Resampler
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.messages import DuplexAudio, DuplexInput, DuplexText
from omni_ray.payload import Array

MAX_UNITS_IN_FLIGHT = 3
MAX_TYPED_CHARACTERS = 1000  # within one unit
MAX_NOTE_CHARACTERS = 16_000  # that wait for a unit


class DuplexScheduler(ResponseScheduler):
    """Feeds one long job with units of audio, and makes a response of each of the model's turns."""

    def __init__(self, state: SessionState) -> None:
        super().__init__(state)
        self._spec = state.service.pipeline.spec("duplex").duplex
        self._job: PipelineJob[DuplexText | DuplexAudio] | None = None  # from the first audio on
        self._units: asyncio.Queue[DuplexInput | None] = asyncio.Queue()
        self._assembler = DuplexAssembler(spoken=False)
        self._resampler = Resampler(self._spec.sample_rate)
        self._partial_unit: Array = np.zeros(0, np.float32)
        self._backlog: deque[Array] = deque()
        self._units_sent = 0
        self._reported_backlog = False
        # These go with the next unit.
        self._text: str | None = None
        self._frames: Array | None = None
        self._end_turn = False
        self._notes = ""  # they go with units that have no typed text

    @property
    def jobs(self) -> list[AnyJob]:
        return [self._job] if self._job else []

    def on_audio(self, audio: Array) -> None:
        settings, spec = self._state.settings, self._spec
        if not self._job:
            request = DuplexRequest(settings.fields.instructions, settings.voice, self._units)
            self._job, self._assembler = PipelineJob(request), DuplexAssembler(settings.spoken)
        audio = self._resampler.feed(audio, SAMPLE_RATE)
        self._partial_unit = np.concatenate([self._partial_unit, audio])
        unit_samples = round(spec.unit_seconds * spec.sample_rate)
        while len(self._partial_unit) >= unit_samples:
            unit, self._partial_unit = np.split(self._partial_unit, [unit_samples])
            self._backlog.append(unit)
        self._send_units()
        limit = self._state.service.args.limits.backlog_seconds
        while len(self._backlog) * unit_samples > limit * spec.sample_rate:
            self._backlog.popleft()
            if not self._reported_backlog:
                problem = f"the model is over {limit:g} s behind, so it will miss some audio"
                self._state.outbox.error(FallenBehind(problem))
            self._reported_backlog = True

    def on_client_item(self, item: Item) -> None:
        if item.role != "user" or item.audio_parts:
            raise InvalidRequest("in duplex, an item is a user's text or image", "item")
        text = "\n".join(filter(None, [self._text, item.current_text]))
        check_length(len(text), MAX_TYPED_CHARACTERS, "item.content")
        self._text = text or None
        for part in item.parts:
            if isinstance(part, ImagePart):
                self._frames, part.frames = part.frames, None

    def on_note(self, item: Item, wants_reply: bool) -> None:
        """The model reads it as typed text, and itself decides whether to speak."""
        waiting = "\n".join(filter(None, [self._notes, item.current_text]))
        check_length(len(waiting), MAX_NOTE_CHARACTERS, "content")
        self._notes = waiting

    def ask_to_hold(self) -> None:
        """Do nothing: the model decides when to speak."""

    def check_update(self, settings: SessionSettings) -> None:
        old = self._state.settings
        changed = {
            "instructions": settings.fields.instructions != old.fields.instructions,
            "output_modalities": settings.spoken != old.spoken,
            VOICE: settings.voice != old.voice,
        }
        if self._job and (param := next(filter(changed.get, changed), None)):
            problem = f"set {param} before the first audio"
            raise RealtimeError("cannot_update_in_duplex", problem, param)

    def create(self, request: ResponseRequest) -> None:
        raise RealtimeError("cannot_create_in_duplex", "in duplex, the model decides when to speak")

    def on_commit(self, turn: Turn, create_response: bool) -> None:
        """Do nothing: the model has had the turn's audio already."""

    def barge_in(self, turn: Turn | None = None) -> None:
        """Do nothing: the model itself decides whether to yield to an interruption."""

    def silence(self, user_speaking: bool) -> None:
        super().silence(user_speaking)
        self._stop_model()

    def cancel(
        self, matches: Callable[[Response], bool], reason: str = "client_cancelled"
    ) -> list[Response]:
        if cancelled := super().cancel(matches, reason):
            self._stop_model()
        return cancelled

    def advance(self, turn: Turn | None) -> None:
        if not (job := self._job):
            return
        while job.chunks:
            for output in self._assembler.add(job.chunks.pop(0)):
                self._respond(output)
        if job.error:
            while self._open:
                self._open.pop().fail(job.error)
            raise job.error  # the model's context is gone, so the session ends
        self._send_units()

    def _stop_model(self) -> None:
        self._assembler.cancel(self._units_sent)
        self._end_turn = True

    def _send_units(self) -> None:
        while self._backlog and self._units_sent - self._assembler.units_done < MAX_UNITS_IN_FLIGHT:
            audio, rate = self._backlog.popleft(), self._spec.sample_rate
            if self._notes and not self._text:
                self._text = self._notes[:MAX_TYPED_CHARACTERS]
                self._notes = self._notes[MAX_TYPED_CHARACTERS:]
            unit = DuplexInput(audio=audio, sample_rate=rate, text=self._text, frames=self._frames)
            self._units.put_nowait(replace(unit, hush=True) if self._end_turn else unit)
            self._text, self._frames, self._end_turn = None, None, False
            self._units_sent += 1
        if not self._backlog:
            self._reported_backlog = False

    def _respond(self, output: ReplyOutput) -> None:
        if not self._open:
            request = ResponseRequest(self._state.settings, [], self._state.clock())
            self._open.append(Response(request, self._state, self.playhead))
        if isinstance(output, ReplyEnd):
            self._open.pop().finish()
        else:
            self._open[0].add(output)
