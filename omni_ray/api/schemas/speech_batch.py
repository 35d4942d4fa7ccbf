"""The request and reply of /v1/audio/speech/batch, in vLLM-Omni's shape."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from omni_ray.api.schemas import shorthand
from omni_ray.api.schemas.speech import SpeechFields, SpeechUsage

MOST_ITEMS = 64


class SpeechBatchItem(SpeechFields):
    input: str = Field(description="Plain text, Markdown or SSML. Markup is not read out.")


# Each item is validated when its turn comes, so that a bad one fails alone.
UncheckedItem = Annotated[Any, shorthand(SpeechBatchItem, lambda item: item)]


class SpeechBatchRequest(SpeechFields):
    """Its other fields are the items' defaults."""

    items: list[UncheckedItem] = Field(min_length=1, max_length=MOST_ITEMS)


class SpeechBatchResult(BaseModel):
    index: int
    status: Literal["success", "error"]
    audio_data: str | None = Field(default=None, description="The whole file, in base64.")
    media_type: str | None = None
    usage: SpeechUsage | None = None
    error: str | None = None
    error_code: str | None = Field(default=None, description="As `error.code` of a single request.")


class SpeechBatchResponse(BaseModel):
    id: str
    results: list[SpeechBatchResult]
    total: int
    succeeded: int
    failed: int
