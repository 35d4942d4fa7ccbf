from typing import Literal

from pydantic import Field

from omni_ray.api.schemas import Fields, ModelName, Seed, VoiceName
from omni_ray.media.encode import SAMPLE_RATE, FormatName


class SpeechRequest(Fields):
    input: str = Field(description="The text. Markdown and emoji are not read out.")
    model: ModelName = ""
    voice: VoiceName = ""
    speaker: VoiceName = Field("", description="Another name for `voice`.")
    response_format: FormatName = "mp3"
    speed: float = Field(1.0, ge=0.25, le=4, description="The pitch does not change.")
    seed: Seed | None = None
    sample_rate: int = Field(SAMPLE_RATE, ge=8000, le=96_000)
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool = Field(False, description="The same as `stream_format: sse`.")
    word_timestamps: bool = Field(False, description="Add each word's times to the events.")
    ref_audio: str | None = Field(None, description="Refused unless the model clones voices.")

    @property
    def wants_events(self) -> bool:
        return self.stream_format == "sse" if self.stream_format else self.stream
