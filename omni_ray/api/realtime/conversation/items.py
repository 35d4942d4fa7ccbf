"""What a conversation is made of."""

import base64
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from omni_ray.api.realtime.jobs import Run
from omni_ray.api.realtime.wire import new_id
from omni_ray.api.routes.transcription import joined_text
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES, RawFormat, pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array
from omni_ray.text.marks import WordMark, heard_by_marks, heard_in_proportion, usual_duration

KEPT_SECONDS = 120  # of the user's latest audio; transcripts stand in for the rest
Role = Literal["system", "user", "assistant", "function_call", "function_call_output"]


@dataclass(eq=False)
class Part:
    """Written text. Each kind of part has its `words`: what the next reply is told."""

    text: str = ""

    @property
    def words(self) -> str:
        return self.text


@dataclass(eq=False)
class Utterance(Part):
    """The user's speech. Its clip is let go once it is old."""

    clip: bytes = b""
    audio_input: Run | None = None  # until its transcript has been announced
    error: OmniError | None = None

    @property
    def seconds(self) -> float:
        return len(self.clip) / 2 / SAMPLE_RATE

    @property
    def pending(self) -> bool:
        return bool(self.audio_input and not self.audio_input.ended)

    @property
    def words(self) -> str:
        return joined_text(self.audio_input.chunks) if self.audio_input else self.text


@dataclass(eq=False)
class Picture(Part):
    frames: Array | None = None  # until the model is given them


@dataclass(eq=False)
class Speech(Part):
    """A spoken reply. The whole text stays, so that a client can correct our estimate of a cut."""

    speed: float = 1.0
    seconds: float = 0.0  # sent so far
    marks: list[WordMark] = field(default_factory=list)
    whole: bool = False  # the audio says all of the text
    truncated: float = math.inf  # by the client
    _heard: str | None = None

    @property
    def words(self) -> str:
        return self.text if self._heard is None else self._heard

    def cut(self, seconds: float) -> None:
        seconds = min(seconds, self.seconds, self.truncated)
        if self.whole and seconds >= self.seconds - 0.001:
            self._heard = None
        elif self.marks:
            self._heard = heard_by_marks(self.text, self.marks, seconds)
        else:
            # The text of an unfinished reply is ahead of its audio.
            duration = max(self.seconds, 0 if self.whole else usual_duration(self.text, self.speed))
            self._heard = heard_in_proportion(self.text, seconds, duration)


@dataclass(eq=False)
class Item:
    """A function's arguments, or its output, are its one part."""

    role: Role
    parts: list[Part]
    id: str = field(default_factory=lambda: new_id("item"))
    status: Literal["in_progress", "completed", "incomplete"] = "completed"
    name: str = ""
    call_id: str = ""
    forgotten: bool = False  # it no longer fits the model's context

    @property
    def words(self) -> str:
        return "\n".join(filter(None, (part.words for part in self.parts)))

    @property
    def characters(self) -> int:
        return sum(len(part.text) + 1 for part in self.parts)

    @property
    def utterances(self) -> list[Utterance]:
        return [part for part in self.parts if isinstance(part, Utterance)]

    def shown(self, audio: RawFormat | None = None) -> dict[str, Any]:
        """With a format, it includes the user's audio."""
        head = {"id": self.id, "object": "realtime.item", "status": self.status}
        call = {"type": self.role, "call_id": self.call_id}
        if self.role == "function_call":
            return head | call | {"name": self.name, "arguments": self.words}
        if self.role == "function_call_output":
            return head | call | {"output": self.words}
        content = [self._content(part, audio) for part in self.parts]
        return {**head, "type": "message", "role": self.role, "content": content}

    def _content(self, part: Part, audio: RawFormat | None) -> dict[str, Any]:
        if isinstance(part, Speech):
            return {"type": "output_audio", "transcript": part.words}
        if isinstance(part, Picture):
            return {"type": "input_image"}
        if not isinstance(part, Utterance):
            kind = "output_text" if self.role == "assistant" else "input_text"
            return {"type": kind, "text": part.text}
        shown = {"type": "input_audio", "transcript": None if part.audio_input else part.text}
        if audio and 0 < part.seconds <= KEPT_SECONDS:
            data = pack(resampled(unpack(part.clip), SAMPLE_RATE, RATES[audio]), audio)
            shown["audio"] = base64.b64encode(data).decode()
        return shown
