"""Requests and responses, as validated and as shown in the OpenAPI docs."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def shorthand(accepted: Any, expand: Callable[[Any], Any]) -> BeforeValidator:
    """Let a field be written in more than one way. The docs show the `accepted` types."""
    return BeforeValidator(expand, json_schema_input_type=accepted)


Short = Annotated[str, Field(max_length=512)]
ModelName = Annotated[
    Short, Field(description="A served model, one of OpenAI's names, or empty for the default.")
]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64, description="The same seed, the same output.")]
VoiceName = Annotated[
    Short,
    shorthand(str | dict[str, str], lambda v: v.get("id") if isinstance(v, dict) else v),
    Field(description="A served voice or one of OpenAI's, as a name or as `{id}`."),
]


class Fields(BaseModel):
    """The base of request schemas. It ignores unknown fields and nulls, which clients send."""

    model_config = ConfigDict(allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None}
        return value


class InlineAudio(Fields):
    data: str = Field(description="A file in base64. Its bytes say what format it has.")


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str


class ErrorBody(BaseModel):
    error: ErrorDetail
