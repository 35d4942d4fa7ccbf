"""A user's turn, from the first sound of it to its commit."""

from dataclasses import dataclass, field

from omni_ray.api.realtime.conversation.client_items import start_transcribing
from omni_ray.api.realtime.conversation.items import InputAudioPart, Item
from omni_ray.api.realtime.input.end_of_turn import EndOfTurn
from omni_ray.api.realtime.input.overlap import Overlap
from omni_ray.api.realtime.input.pause import Pause
from omni_ray.api.realtime.jobs import AnyJob, TranscriptionJob
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.realtime.wire import Outbox, new_id
from omni_ray.pipeline import Span


@dataclass(eq=False)
class Turn:
    """A user's turn. Its item is made at a pause, so that jobs start before the turn is over."""

    id: str = field(default_factory=lambda: new_id("item"))
    item: Item | None = None
    transcription: TranscriptionJob | None = None
    silent_from: float = 0.0
    ended_at: float = 0.0
    announced: bool = False  # `speech_started` has been sent
    overlap: Overlap | None = None  # if it began during an answer
    pause: Pause | None = None
    end_of_turn: EndOfTurn | None = None  # weighs the pause, under `semantic_vad`
    timed_out: bool = False  # it is the silence that `idle_timeout_ms` commits

    @property
    def draft(self) -> InputAudioPart | None:
        """What was said up to the pause."""
        return self.item.audio_parts[0] if self.item else None

    @property
    def jobs(self) -> list[AnyJob]:
        jobs = [self.transcription, self.overlap and self.overlap.probe]
        return [job for job in jobs if job] + (self.end_of_turn.jobs if self.end_of_turn else [])

    @property
    def is_in_doubt(self) -> bool:
        """Whether it began during an answer, and may be only a backchannel, a noise or an echo."""
        return bool(self.overlap and self.overlap.verdict != "yes")

    @property
    def was_false_alarm(self) -> bool:
        """Whether the last probe, which heard it to its end, found no interruption."""
        overlap = self.overlap
        return bool(self.pause and overlap and overlap.verdict == "no" and not overlap.probe)

    @property
    def spans(self) -> list[Span]:
        spans = self.transcription.spans if self.transcription else []
        vad_wait = Span("vad", "listen", self.silent_from, self.ended_at, self.ended_at)
        return [vad_wait, *spans] if self.ended_at > self.silent_from else list(spans)

    def make_item(self, clip: bytes, state: SessionState) -> None:
        part = start_transcribing(clip, state.settings, state.speech_context)
        self.item, self.transcription = Item("user", [part], self.id), part.transcription

    def send(self, outbox: Outbox, kind: str, **fields: object) -> None:
        outbox.send(f"input_audio_buffer.{kind}", item_id=self.id, **fields)

    def discard_draft(self) -> None:
        self.item = self.transcription = self.end_of_turn = None
