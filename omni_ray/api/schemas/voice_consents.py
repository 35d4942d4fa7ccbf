"""Requests and replies of /v1/audio/voice_consents, in OpenAI's shape."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from omni_ray.api.schemas import Fields, Short

ConsentKind = Literal["audio.voice_consent"]


class ConsentName(Fields):
    name: Annotated[Short, Field(pattern=r"\S", description="Your label for the recording.")]


class ConsentFields(ConsentName):
    language: str = Field(
        pattern=r"^[A-Za-z]{2,8}([-_][A-Za-z0-9]{1,8}){0,8}$", description="Such as `en-US`."
    )
    private: bool = Field(False, description="Only this API key can see or change it.")


class ConsentForm(ConsentFields):
    recording: bytes = Field(description="1 to 30 s of the speaker agreeing, in up to 10 MB.")


class ConsentQuery(Fields):
    after: Short = ""
    limit: int = Field(20, ge=1, le=100)


class VoiceConsent(BaseModel):
    id: str
    object: ConsentKind = "audio.voice_consent"
    name: str
    language: str
    created_at: int
    private: bool


class VoiceConsentList(BaseModel):
    object: Literal["list"] = "list"
    data: list[VoiceConsent]
    first_id: str | None
    last_id: str | None
    has_more: bool


class VoiceConsentDeleted(BaseModel):
    id: str
    object: ConsentKind = "audio.voice_consent"
    deleted: bool = True
