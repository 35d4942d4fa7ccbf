"""The upstream's events, in every dialect that is known. Other fields are ignored."""

import json
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from omni_ray.messages import LEAST_LOGPROB, SampledLogprob, TokenLogprob

Tokens = Annotated[int, Field(ge=0)]


class UpstreamFields(BaseModel):
    """A JSON object in which null means the same as a missing field."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


class FunctionDelta(UpstreamFields):
    name: str = ""
    arguments: str = ""

    @field_validator("arguments", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value


class ToolCallDelta(UpstreamFields):
    index: int | None = None
    id: str = ""
    function: FunctionDelta = FunctionDelta()


class ContentDelta(UpstreamFields):
    type: str = "text"  # Mistral's reasoning is a part of the type "thinking"
    text: str = ""


class MessageDelta(UpstreamFields):
    content: str | list[ContentDelta] = ""
    refusal: str = ""
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: list[ToolCallDelta] = []

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content + self.refusal
        return "".join(part.text for part in self.content if part.type == "text")

    @property
    def reasons(self) -> bool:
        parts = () if isinstance(self.content, str) else self.content
        hidden = any(part.type != "text" for part in parts)
        return bool(self.reasoning_content or self.reasoning or hidden)

    @property
    def has_tokens(self) -> bool:
        return bool(self.text or self.reasons or self.tool_calls)


class UpstreamLogprob(UpstreamFields):
    token: str = ""
    utf8: list[Annotated[int, Field(ge=0, lt=256)]] = Field([], alias="bytes")
    logprob: float = LEAST_LOGPROB
    top_logprobs: list["UpstreamLogprob"] = []

    def sampled(self, top: int) -> SampledLogprob:
        likeliest = [each._plain() for each in self.top_logprobs[:top]]
        return SampledLogprob(**self._plain(), top=likeliest)

    def _plain(self) -> TokenLogprob:
        logprob = min(max(LEAST_LOGPROB, self.logprob), 0.0)
        return TokenLogprob(token=bytes(self.utf8) or self.token.encode(), logprob=logprob)


class UpstreamLogprobs(UpstreamFields):
    content: list[UpstreamLogprob] = []


class UpstreamChoice(UpstreamFields):
    # A server that does not stream sends its whole `message`.
    delta: MessageDelta = Field(
        default=MessageDelta(), validation_alias=AliasChoices("delta", "message")
    )
    logprobs: UpstreamLogprobs = UpstreamLogprobs()
    finish_reason: str = ""


class UpstreamUsage(UpstreamFields):
    prompt_tokens: Tokens = 0
    completion_tokens: Tokens = 0


class UpstreamEvent(UpstreamFields):
    choices: list[UpstreamChoice] = []
    usage: UpstreamUsage | None = None
    error: Any = None
    object: str = ""

    @property
    def choice(self) -> UpstreamChoice:
        return self.choices[0] if self.choices else UpstreamChoice()

    @property
    def is_error(self) -> bool:
        return bool(self.error) or self.object == "error"
