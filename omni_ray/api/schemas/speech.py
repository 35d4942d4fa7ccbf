"""Bodies of /v1/audio/speech and /v1/audio/voices."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from omni_ray.api.schemas import Fields, ModelName, Seed, Short, VoiceName, shorthand
from omni_ray.media.encode import SAMPLE_RATE, FormatName
from omni_ray.voices.resolution import LONGEST_SAMPLE_TEXT

_MINUS_ONE_AS_NONE = shorthand(int | None, lambda tokens: None if tokens == -1 else tokens)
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

    @property
    def has_clip(self) -> bool:
        return any(self.ref_audio) or bool(self.references)


class SpeechFields(CloningFields):
    """How to speak: the fields that a request, a batch and a socket's config share."""

    model: ModelName = ""
    voice: VoiceName = ""
    speaker: VoiceName = Field("", description="Another name for `voice`.")
    response_format: FormatName = "wav"
    speed: float = Field(1.0, ge=0.25, le=4, description="The pitch does not change.")
    seed: Seed | None = None
    sample_rate: int = Field(SAMPLE_RATE, ge=8000, le=96_000)
    word_timestamps: bool = Field(False, description="Add each word's times to the events.")
    instructions: str = Field("", description="How to speak, for a model that can be told.")
    normalize: bool = Field(True, description="Spell out numbers, dates, units and the like.")
    normalization_options: NormalizationOptions = Field(
        NormalizationOptions(), description="Kokoro-FastAPI's place for `normalize`."
    )
    max_new_tokens: Annotated[int | None, _MINUS_ONE_AS_NONE] = Field(
        None, ge=1, lt=2**63, description="Cut the speech after so many times 80 ms."
    )
    task_type: Literal["", "CustomVoice", "Base", "VoiceDesign"] | None = Field(
        None, description="`Base` needs a cloned voice, and `VoiceDesign` is refused."
    )
    ambient_sound: str = Field("", description="Refused: the models make only speech.")
    duration_seconds: float | None = Field(None, description="Refused: use `speed`.")
    extra_params: dict[str, Any] = Field({}, description="Refused, unless it is empty.")

    @property
    def normalises(self) -> bool:
        return self.normalize and self.normalization_options.normalize


class SpeechRequest(SpeechFields):
    input: str = Field(description="Plain text, Markdown or SSML. Markup is not read out.")
    response_format: FormatName = "mp3"  # as OpenAI's; the other routes follow vLLM-Omni
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool = Field(False, description="The same as `stream_format: sse`.")

    @property
    def wants_events(self) -> bool:
        return self.stream_format == "sse" if self.stream_format else self.stream


class SpeechUsage(BaseModel):
    input_tokens: int = Field(description="Characters of text.")
    output_tokens: int = Field(description="One for each 20 ms of audio.")
    total_tokens: int


class VoiceFields(Fields):
    name: Short
    consent: str = Field(max_length=4096, description="Who agreed to this, or your record's id.")
    ref_text: SampleText = ""
    speaker_description: str = Field("", max_length=4096)
    private: bool = Field(False, description="Only this API key can list, use or delete it.")


class VoiceSource(Fields):
    """The ways to make a voice without a clip. They are read only to be refused."""

    type: Literal["audio_sample", "prompt"] = "audio_sample"
    prompt: str = ""
    speaker_embedding: str = ""


class VoiceQuery(Fields):
    private: bool | None = None


class VoiceForm(VoiceFields):
    audio_sample: bytes = Field(description="1 to 30 s of the voice, in up to 10 MB.")
