"""The Realtime API's `session` object, field for field, as clients send it and get it back."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from omni_ray.api.schemas import Fields, ModelName, Short, VoiceName, shorthand
from omni_ray.api.schemas.chat import Function, Tokens, ToolName
from omni_ray.config import BargeIn
from omni_ray.media.raw import RawFormat

Milliseconds = Annotated[int, Field(ge=0, le=10_000)]
MOST_RETAINED = 0.8  # any more, and a full context would be evicted from at every turn
_UP_TO_MOST_RETAINED = AfterValidator(lambda ratio: min(ratio, MOST_RETAINED))
_INF_AS_NONE = shorthand(int | Literal["inf"] | None, lambda v: None if v == "inf" else v)


class RealtimeAudioFormat(Fields):
    type: RawFormat = "audio/pcm"
    rate: int | None = None


class TurnDetection(Fields):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    prefix_padding_ms: Milliseconds = 300
    silence_duration_ms: Milliseconds = 500
    create_response: bool = True
    interrupt_response: bool = True
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    idle_timeout_ms: int | None = None
    barge_in: BargeIn | None = None  # ours; None follows the config


class InputTranscription(Fields):
    model: ModelName | None = None
    language: Short | None = None
    languages: list[Short] | None = None
    prompt: str | None = None
    keywords: list[Short] | None = None


class NoiseReduction(Fields):
    type: Literal["near_field", "far_field"] = "near_field"


class SessionAudioInput(BaseModel):
    """`session.audio.input`. Unlike elsewhere, null here means off."""

    format: RealtimeAudioFormat = RealtimeAudioFormat()
    transcription: InputTranscription | None = InputTranscription()
    turn_detection: TurnDetection | None = TurnDetection()
    noise_reduction: NoiseReduction | None = None


class SessionAudioOutput(Fields):
    format: RealtimeAudioFormat = RealtimeAudioFormat()
    voice: VoiceName = ""
    speed: float = Field(default=1.0, ge=0.25, le=4)


class SessionAudio(Fields):
    input: SessionAudioInput = SessionAudioInput()
    output: SessionAudioOutput = SessionAudioOutput()


class FlatTool(Function):
    type: Literal["function"] = "function"


class ChosenTool(Fields):
    type: Literal["function"] = "function"
    name: ToolName


class Retention(Fields):
    type: Literal["retention_ratio"] = "retention_ratio"
    retention_ratio: Annotated[float, Field(ge=0, le=1), _UP_TO_MOST_RETAINED]


class Tracing(Fields):
    workflow_name: Short | None = None
    group_id: Short | None = None


class SessionFields(Fields):
    type: Literal["realtime", "transcription"] = "realtime"
    model: ModelName = ""
    instructions: str = ""
    output_modalities: list[Literal["text", "audio"]] = Field(["audio"], min_length=1, max_length=2)
    audio: SessionAudio = SessionAudio()
    tools: list[FlatTool] = Field(default=[], max_length=128)
    tool_choice: Literal["none", "auto", "required"] | ChosenTool = "auto"
    parallel_tool_calls: bool = True
    max_output_tokens: Annotated[Tokens | None, _INF_AS_NONE] = None
    truncation: Literal["auto", "disabled"] | Retention = "auto"
    tracing: Literal["auto"] | Tracing | None = None
    read_aloud: bool | None = None  # ours; None leaves it to the model's name and the instructions


class CallForm(Fields):
    """For the docs."""

    sdp: str = Field(description="The offer.")
    session: str = Field("", description="JSON, as in `session.update`.")


class Expiry(Fields):
    seconds: int = Field(default=600, ge=10, le=7200)


class SecretRequest(Fields):
    expires_after: Expiry = Expiry()
    session: dict[str, Any] = Field({}, description="As in `session.update`.")


class Secret(BaseModel):
    value: str
    expires_at: int
    session: dict[str, Any]
