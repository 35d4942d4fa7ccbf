"""Conversation items and their content parts."""

import base64
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from omni_ray.api.realtime.jobs import TranscriptionJob
from omni_ray.api.realtime.wire import new_id
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES, RawFormat, pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array, Payload
from omni_ray.pipeline.transcripts import joined_text
from omni_ray.text.marks import WordMark, heard_by_marks, heard_in_proportion, usual_duration

KEPT_SECONDS = 120  # at most, of the user's latest audio; transcripts stand in for the rest
Role = Literal["system", "user", "assistant", "function_call", "function_call_output"]


@dataclass(eq=False)
class ItemPart:
    """A text part, and the base of the others. `current_text` is what a prompt gets of it."""

    text: str = ""

    @property
    def current_text(self) -> str:
        return self.text


@dataclass(eq=False)
class InputAudioPart(ItemPart):
    """The user's speech. Its clip is released once it is old."""

    clip: bytes = b""
    transcription: TranscriptionJob | None = None  # until its transcript has been announced
    error: OmniError | None = None
    encoded: dict[str, Payload] = field(default_factory=dict)  # the encoder's output, by model id

    @property
    def seconds(self) -> float:
        return len(self.clip) / 2 / SAMPLE_RATE

    @property
    def pending(self) -> bool:
        return bool(self.transcription and not self.transcription.done)

    @property
    def current_text(self) -> str:
        return joined_text(self.transcription.chunks) if self.transcription else self.text


@dataclass(eq=False)
class ImagePart(ItemPart):
    """An image, which only a duplex session takes."""

    frames: Array | None = None  # until they are sent to the model


@dataclass(eq=False)
class OutputAudioPart(ItemPart):
    """A spoken reply. All its text is kept, so that a client can correct our truncation."""

    speed: float = 1.0
    seconds: float = 0.0  # sent so far
    marks: list[WordMark] = field(default_factory=list)
    complete: bool = False  # the audio says all of the text
    truncated_at: float = math.inf  # by the client
    cut_at: float = math.inf  # where playback stopped, by the client's word or our estimate
    _played_text: str | None = None

    @property
    def current_text(self) -> str:
        return self.text if self._played_text is None else self._played_text

    def cut(self, seconds: float) -> None:
        """Truncate `current_text` to what the first so many seconds of audio say."""
        self.cut_at = min(seconds, self.seconds, self.truncated_at)
        self._played_text = self.text_at(self.cut_at)

    def text_at(self, seconds: float) -> str:
        """What the first so many seconds of audio say."""
        if self.complete and seconds >= self.seconds - 0.001:
            return self.text
        if self.marks:
            return heard_by_marks(self.text, self.marks, seconds)
        # The text of an unfinished reply is ahead of its audio.
        expected = 0 if self.complete else usual_duration(self.text, self.speed)
        return heard_in_proportion(self.text, seconds, max(self.seconds, expected))


@dataclass(eq=False)
class Item:
    """A message, a function call or its output. The last two have one text part."""

    role: Role
    parts: list[ItemPart]
    id: str = field(default_factory=lambda: new_id("item"))
    status: Literal["in_progress", "completed", "incomplete"] = "completed"
    name: str = ""
    call_id: str = ""
    evicted: bool = False  # it no longer fits the model's context

    @property
    def current_text(self) -> str:
        return "\n".join(filter(None, (part.current_text for part in self.parts)))

    @property
    def characters(self) -> int:
        return sum(len(part.text) + 1 for part in self.parts)

    @property
    def audio_parts(self) -> list[InputAudioPart]:
        return [part for part in self.parts if isinstance(part, InputAudioPart)]

    def to_json(self, audio: RawFormat | None = None) -> dict[str, Any]:
        """The item as events carry it. With a format, it includes the user's audio."""
        head = {"id": self.id, "object": "realtime.item", "status": self.status}
        call = {"type": self.role, "call_id": self.call_id}
        if self.role == "function_call":
            return head | call | {"name": self.name, "arguments": self.current_text}
        if self.role == "function_call_output":
            return head | call | {"output": self.current_text}
        content = [self._content(part, audio) for part in self.parts]
        return {**head, "type": "message", "role": self.role, "content": content}

    def _content(self, part: ItemPart, audio: RawFormat | None) -> dict[str, Any]:
        if isinstance(part, OutputAudioPart):
            return {"type": "output_audio", "transcript": part.current_text}
        if isinstance(part, ImagePart):
            return {"type": "input_image"}
        if not isinstance(part, InputAudioPart):
            kind = "output_text" if self.role == "assistant" else "input_text"
            return {"type": kind, "text": part.text}
        content = {"type": "input_audio", "transcript": None if part.transcription else part.text}
        if audio and 0 < part.seconds <= KEPT_SECONDS:
            data = pack(resampled(unpack(part.clip), SAMPLE_RATE, RATES[audio]), audio)
            content["audio"] = base64.b64encode(data).decode()
        return content
