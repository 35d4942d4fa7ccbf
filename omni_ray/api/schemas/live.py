"""The Live API's client events, and its `session` object. `LIVE_EVENTS` names each class."""

from typing import Annotated, Any, Literal

from pydantic import Field

from omni_ray.api.schemas import Fields, ModelName, Short, VoiceName
from omni_ray.api.schemas.events import Base64, ClientEvent
from omni_ray.api.schemas.refusals import Unsupported
from omni_ray.media.raw import RawFormat

LONGEST_APPEND = 4000  # characters; OpenAI's limit is 500 tokens
_RealtimeOnly = Annotated[None, Unsupported("only Realtime has this field", unless=[1, [], {}])]


class LiveAudioFormat(Fields):
    type: RawFormat = "audio/pcm"
    rate: int | None = None


class LiveAudioOutput(Fields):
    voice: VoiceName = ""
    speed: _RealtimeOnly = None


class LiveAudio(Fields):
    format: LiveAudioFormat = LiveAudioFormat()
    output: LiveAudioOutput = LiveAudioOutput()
    input: _RealtimeOnly = None


class Delegation(Fields):
    type: Short = "client"
    acknowledgement_delay_ms: Annotated[int, Field(ge=0, le=3_600_000)] | None = None


class InitialText(Fields):
    text: str


class InitialMessage(Fields):
    role: Literal["developer", "user", "assistant"]
    content: list[InitialText] = Field(min_length=1)

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content)


class LiveSessionUpdate(Fields):
    delegation: Delegation = Delegation()
    triggers: list[Any] = []


class LiveSessionConfig(LiveSessionUpdate):
    model: ModelName = ""
    instructions: str = ""
    audio: LiveAudio = LiveAudio()
    input: list[InitialMessage] = Field(default=[], max_length=128)
    speech_eagerness: Literal["low", "medium", "high"] = "medium"
    store: bool = False
    tools: _RealtimeOnly = None


class StartLive(ClientEvent):
    session: LiveSessionConfig


class UpdateLive(ClientEvent):
    session: LiveSessionConfig  # so that a field which cannot change is seen, and refused


class AppendAudio(ClientEvent):
    audio: Base64


class Mute(ClientEvent):
    """The model hears silence."""


class Unmute(ClientEvent):
    """The model hears the client's audio again."""


class AppendContext(ClientEvent):
    content: str = Field(min_length=1, max_length=LONGEST_APPEND)
    delegation_id: Short | None = None


class AppendInstructions(AppendContext):
    """Text for the model to follow."""


class AppendThinking(AppendContext):
    """Text for the model to know."""


class AppendCommentary(AppendContext):
    """Text for the model to tell the user."""


class Close(ClientEvent):
    """Ends the session, with `session.closed`."""


LIVE_EVENTS: dict[str, type[ClientEvent]] = {
    "session.start": StartLive,
    "session.update": UpdateLive,
    "session.input_audio.append": AppendAudio,
    "session.input_audio.mute": Mute,
    "session.input_audio.unmute": Unmute,
    "session.instructions.append": AppendInstructions,
    "session.thinking.append": AppendThinking,
    "session.commentary.append": AppendCommentary,
    "session.close": Close,
}
