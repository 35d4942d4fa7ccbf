"""Bodies of /v1/audio/transcriptions and /v1/audio/translations."""

from typing import Annotated, Any, Literal

import pydantic_core
from pydantic import AfterValidator, BaseModel, Field

from omni_ray.api.schemas import Fields, InlineAudio, ModelName, Short, shorthand
from omni_ray.api.schemas.chat import TopLogprob

TranscriptionTask = Literal["transcribe", "translate"]
ResponseFormat = Literal["json", "text", "verbose_json", "diarized_json", "srt", "vtt"]
MOST_KNOWN_SPEAKERS = 4
SpeakerName = Annotated[
    str, Field(max_length=64), AfterValidator(lambda name: " ".join(name.split()))
]


class ChunkingStrategy(Fields):
    type: Short = Field(default="auto", description="Only `server_vad` reads the other fields.")
    threshold: float | None = Field(default=None, ge=0, le=1)
    prefix_padding_ms: int | None = Field(default=None, ge=0, lt=2**31)
    silence_duration_ms: int | None = Field(default=None, ge=0, lt=2**31)


def _as_strategy(value: Any) -> Any:
    """A form has only text, so its field holds a type's name, or JSON."""
    if not isinstance(value, str):
        return value
    return pydantic_core.from_json(value) if value.lstrip()[:1] == "{" else {"type": value}


class TranscriptionOptions(Fields):
    model: ModelName = ""
    language: Short = Field("", description="`en`, `en-US` or `English`. Empty detects it.")
    languages: list[Short] = Field([], description="The languages that it may be in.")
    prompt: str = Field("", description="Earlier text, or spellings to follow.")
    keywords: list[Short] = Field([], description="Added to the prompt.")
    response_format: ResponseFormat = "json"
    temperature: float = Field(0.0, ge=0, le=1)
    timestamp_granularities: list[Literal["word", "segment"]] = []
    stream: bool = Field(False, description="Send the text as events, a window at a time.")
    include: list[Short] = Field(
        [], description="Any of `logprobs` and `subtitles`; in a stream, `progress` and `timeline`."
    )
    chunking_strategy: Annotated[
        ChunkingStrategy, shorthand(ChunkingStrategy | str, _as_strategy)
    ] = ChunkingStrategy()
    diarize: bool = Field(False, description="Say who speaks, in any format.")
    known_speaker_names: list[SpeakerName] = Field([], max_length=MOST_KNOWN_SPEAKERS)
    known_speaker_references: list[str] = Field(
        [],
        max_length=MOST_KNOWN_SPEAKERS,
        description="A clip of each named speaker, as a `data:` URL or, in a form, a file.",
    )


class TranscriptionForm(TranscriptionOptions):
    """For the docs: the file itself never passes through validation."""

    file: bytes = Field(description="Audio or video.", json_schema_extra={"format": "binary"})


class TranscriptionJson(TranscriptionOptions):
    input_audio: InlineAudio


class TranscriptionWord(BaseModel):
    word: str
    start: float
    end: float
    speaker: str | None = None


class Segment(BaseModel):
    id: int
    seek: int
    start: float
    end: float
    text: str
    tokens: list[int]
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    language: str | None = None  # the code of its text's
    speaker: str | None = None


class SpeakerSegment(BaseModel):
    type: Literal["transcript.text.segment"] = "transcript.text.segment"
    id: str
    start: float
    end: float
    text: str
    speaker: str


class DetectedLanguage(BaseModel):
    code: str


class Duration(BaseModel):
    type: Literal["duration"] = "duration"
    seconds: int


class Subtitles(BaseModel):
    """The files that the formats `srt` and `vtt` would give."""

    srt: str
    vtt: str


class Transcript(BaseModel):
    """Every JSON format has `text`, `usage` and `languages`. The rest depends on the request."""

    text: str
    usage: Duration
    task: TranscriptionTask | None = None
    language: str | None = None
    duration: float | None = None
    segments: list[Segment] | list[SpeakerSegment] | None = None
    words: list[TranscriptionWord] | None = None
    languages: list[DetectedLanguage] | None = None
    logprobs: list[TopLogprob] | None = None
    subtitles: Subtitles | None = None
