"""Bodies of /v1/audio/transcriptions and /v1/audio/translations."""

from typing import Literal

from pydantic import BaseModel, Field

from omni_ray.api.schemas import Fields, InlineAudio, ModelName, Short

TranscriptionTask = Literal["transcribe", "translate"]


class TranscriptionOptions(Fields):
    model: ModelName = ""
    language: Short = Field("", description="`en`, `en-US` or `English`. Empty detects it.")
    languages: list[Short] = Field([], description="A single entry acts as `language`.")
    prompt: str = Field("", description="Earlier text, or spellings to follow.")
    keywords: list[Short] = Field([], description="Added to the prompt.")
    response_format: Literal["json", "text", "verbose_json", "srt", "vtt"] = "json"
    temperature: float = Field(0.0, ge=0, le=1)
    timestamp_granularities: list[Literal["word", "segment"]] = []
    stream: bool = Field(False, description="Send the text as events, a window at a time.")


class TranscriptionForm(TranscriptionOptions):
    """For the docs: the file itself never passes through validation."""

    file: bytes = Field(description="Audio or video.", json_schema_extra={"format": "binary"})


class TranscriptionJson(TranscriptionOptions):
    input_audio: InlineAudio


class TranscriptionWord(BaseModel):
    word: str
    start: float
    end: float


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


class Duration(BaseModel):
    type: Literal["duration"] = "duration"
    seconds: int


class Transcript(BaseModel):
    """Only `text` and `usage` are there, unless the format is `verbose_json`."""

    text: str
    usage: Duration
    task: TranscriptionTask | None = None
    language: str | None = None
    duration: float | None = None
    segments: list[Segment] | None = None
    words: list[TranscriptionWord] | None = None
