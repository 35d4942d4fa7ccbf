"""The server's events on one call, as a client understands them, with their times of arrival."""

import base64
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from omni_ray.cli.bench.callers.player import Cut, Player
from omni_ray.errors import OmniError
from omni_ray.media.raw import RATES, RawFormat, unpack


class EventResponse(BaseModel):
    id: str = ""
    status: str | None = None
    status_details: Any = None


class EventError(BaseModel):
    message: str = ""


class ServerEvent(BaseModel):
    """The fields that the callers read, of any event."""

    type: str
    item_id: str = ""
    response_id: str = ""
    delta: str = ""
    transcript: str = ""
    response: EventResponse = EventResponse()
    error: EventError = EventError()


@dataclass
class ReceivedResponse:
    created: float
    status: str | None = None  # None until it is done
    transcript: str = ""
    item_ids: set[str] = field(default_factory=set)
    audio_times: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Text:
    at: float
    text: str


@dataclass
class TurnText:
    """The text of one of the caller's turns."""

    deltas: list[Text] = field(default_factory=list)
    final: Text | None = None
    committed: float | None = None

    @property
    def captions(self) -> str:
        return "".join(delta.text for delta in self.deltas)


class CallLog:
    def __init__(self, form: RawFormat) -> None:
        self._form = form
        self.player = Player(RATES[form])
        self.configured = False
        self.speech_starts: list[float] = []
        self.commits: list[float] = []
        self.timeouts: list[float] = []
        self.cuts: list[float] = []  # the player dropped audio, or a response was cancelled
        self.transcripts: dict[str, TurnText] = defaultdict(TurnText)
        self._responses: dict[str, ReceivedResponse] = {}

    @property
    def responses(self) -> list[ReceivedResponse]:
        return list(self._responses.values())

    @property
    def responding(self) -> bool:
        return any(response.status is None for response in self.responses)

    @property
    def heard(self) -> str:
        finals = (transcript.final for transcript in self.transcripts.values())
        return " ".join(final.text.strip() for final in finals if final).strip()

    @property
    def captions(self) -> str:
        return " ".join(turn.captions.strip() for turn in self.transcripts.values()).strip()

    def audio_after(self, time: float) -> list[float]:
        """When each delta of audio arrived, after that time."""
        return sorted(at for r in self.responses for at in r.audio_times if at > time)

    def add(self, event: ServerEvent, now: float) -> Cut | None:
        """Record an event. Returns the cut, if it made the player drop audio."""
        match event.type:
            case "error":
                raise OmniError(event.error.message)
            case "session.updated":
                self.configured = True
            case "input_audio_buffer.speech_started":
                self.speech_starts.append(now)
                if cut := self.player.drop(now):
                    self.cuts.append(now)
                return cut
            case "input_audio_buffer.committed":
                self.commits.append(now)
                self.transcripts[event.item_id].committed = now
            case "input_audio_buffer.timeout_triggered":
                self.timeouts.append(now)
            case "conversation.item.input_audio_transcription.delta":
                self.transcripts[event.item_id].deltas.append(Text(now, event.delta))
            case "conversation.item.input_audio_transcription.completed":
                self.transcripts[event.item_id].final = Text(now, event.transcript)
            case "conversation.item.input_audio_transcription.failed":
                raise OmniError(f"the transcription failed: {event.error.message}")
            case "response.created":
                self._responses[event.response.id] = ReceivedResponse(now)
            case "response.output_audio.delta":
                response = self._responses[event.response_id]
                response.audio_times.append(now)
                response.item_ids.add(event.item_id)
                audio = unpack(base64.b64decode(event.delta), self._form)
                self.player.add(event.item_id, audio, now)
            case "response.output_audio_transcript.delta":
                self._responses[event.response_id].transcript += event.delta
            case "response.done":
                self._close(event.response, now)
        return None

    def _close(self, response: EventResponse, now: float) -> None:
        if response.status == "failed":
            raise OmniError(f"the response failed: {response.status_details}")
        if response.status == "cancelled":
            self.cuts.append(now)
        self._responses[response.id].status = response.status or "completed"
