"""Bodies of /v1/audio/speech and /v1/audio/voices."""

from typing import Annotated, Any, Literal

from pydantic import Field

from omni_ray.api.schemas import Fields, ModelName, Seed, Short, VoiceName, shorthand
from omni_ray.media.encode import SAMPLE_RATE, FormatName
from omni_ray.voices.resolution import LONGEST_SAMPLE_TEXT

SampleText = Annotated[
    str, Field(max_length=LONGEST_SAMPLE_TEXT, description="What the clip says, word for word.")
]
Clips = Annotated[
    list[str], shorthand(str | list[str], lambda v: ([v] if v else []) if isinstance(v, str) else v)
]


class NormalizationOptions(Fields):
    normalize: bool = True


class VoiceReference(Fields):
    """A clip to clone, in SGLang-Omni's shape."""

    audio_path: str = Field(min_length=1, description="Base64 or a URL, and never a file's path.")
    text: SampleText = ""


class CloningFields(Fields):
    """The voice cloning fields of speech and chat. `inputs.voices.requested_voice` reads them."""

    ref_audio: Clips = Field([], description="A voice to clone: 1 to 30 s, as base64 or a URL.")
    ref_text: SampleText = ""
    references: list[VoiceReference] = Field([], description="`ref_audio` and `ref_text` in one.")
    cross_lingual: bool = Field(False, description="Take the clip's timbre, and not its accent.")
    x_vector_only_mode: bool = Field(False, description="vLLM-Omni's name for `cross_lingual`.")
    speaker_embedding: list[Any] = Field([], description="Refused: the models clone from a clip.")
    ref_audio_2: str = Field("", description="Refused: a request has one speaker.")


class SpeechRequest(CloningFields):
    input: str = Field(description="Plain text, Markdown or SSML. Markup is not read out.")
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
    instructions: str = Field("", description="How to speak, for a model that can be told.")
    normalize: bool = Field(True, description="Spell out numbers, dates, units and the like.")
    normalization_options: NormalizationOptions = Field(
        NormalizationOptions(), description="Kokoro-FastAPI's place for `normalize`."
    )

    @property
    def normalises(self) -> bool:
        return self.normalize and self.normalization_options.normalize

    @property
    def wants_events(self) -> bool:
        return self.stream_format == "sse" if self.stream_format else self.stream


class VoiceFields(Fields):
    name: Short
    consent: str = Field(max_length=4096, description="Who agreed to this, or your record's id.")
    ref_text: SampleText = ""
    speaker_description: str = Field("", max_length=4096)
    private: bool = Field(False, description="Only this API key can list, use or delete it.")


class VoiceQuery(Fields):
    private: bool | None = None


class VoiceForm(VoiceFields):
    audio_sample: bytes = Field(description="1 to 30 s of the voice, in up to 10 MB.")
