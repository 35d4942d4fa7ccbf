"""Bodies of /v1/chat/completions."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from omni_ray.api.schemas import Fields, InlineAudio, ModelName, Seed, Short, VoiceName, shorthand

Penalty = Annotated[float, Field(ge=-2, le=2)]
Tokens = Annotated[int, Field(gt=0)]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]
_Stop = Annotated[str, Field(max_length=256)]
_ONE_OR_MANY = shorthand(str | list[str], lambda v: [v] if isinstance(v, str) else v)
AudioFormat = Literal["wav", "mp3", "opus", "aac", "flac", "pcm16", "pcm"]


class Url(Fields):
    url: str = Field(description="A `data:` URL, or an address on one of the `media_hosts`.")


_BARE_URL = shorthand(Url | str | None, lambda v: {"url": v} if isinstance(v, str) else v)
MediaUrl = Annotated[Url | None, _BARE_URL]


class ChatCompletionContentPart(Fields):
    type: Short = Field(description="The name of the field that it fills.", examples=["text"])
    text: str | None = None
    refusal: str | None = None
    input_audio: InlineAudio | None = None
    audio_url: MediaUrl = None
    image_url: MediaUrl = None
    video_url: MediaUrl = None


class FunctionCall(Fields):
    name: Short
    arguments: str = "{}"


class ToolCall(Fields):
    id: Short
    type: Literal["function"] = "function"
    function: FunctionCall


def new_call_id() -> str:
    """A tool call's id, of nine letters and digits: Mistral's templates accept no other."""
    return secrets.token_hex(5)[:9]


class EarlierAudio(Fields):
    id: str = Field("", description="The `audio.id` of an earlier reply.")
    transcript: str | None = None


class ChatCompletionMessageParam(Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        list[ChatCompletionContentPart] | None,
        shorthand(
            str | list[ChatCompletionContentPart] | None,
            lambda value: [{"type": "text", "text": value}] if isinstance(value, str) else value,
        ),
    ] = None
    audio: EarlierAudio | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: Short | None = None


class Function(Fields):
    name: ToolName
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    strict: bool | None = Field(default=None, description="Arguments must follow the schema.")


class Tool(Fields):
    type: Literal["function"] = "function"
    function: Function


class AudioOutput(Fields):
    voice: VoiceName = ""
    format: AudioFormat | None = Field(default=None, description="`wav`, or `pcm16` in a stream.")


class StreamOptions(Fields):
    include_usage: bool = False


class JsonSchemaFormat(Fields):
    name: Short = "response"
    description: str = ""
    schema_: dict[str, Any] = Field({"type": "object"}, alias="schema")
    strict: bool = False


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchemaFormat | None = None


class ChatRequest(Fields):
    messages: list[ChatCompletionMessageParam] = Field(min_length=1)
    model: ModelName = ""
    modalities: list[Literal["text", "audio"]] = ["text"]
    audio: AudioOutput = AudioOutput()
    voice: VoiceName = Field("", description="Another name for `audio.voice`.")
    speaker: VoiceName = Field("", description="Another name for `audio.voice`.")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_completion_tokens: Tokens | None = None
    max_tokens: Tokens | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: float | None = Field(None, ge=0.1, le=10)
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = Field({}, max_length=4096)
    seed: Seed | None = None
    stop: Annotated[list[_Stop], Field(max_length=16), _ONE_OR_MANY] = []
    tools: list[Tool] = []
    tool_choice: Literal["none", "auto", "required"] | Tool = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat()
    n: int = Field(1, ge=1, description="How many replies to sample.")
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    ignore_eos: bool = Field(False, description="Generate up to the limit of tokens.")
    min_tokens: int = Field(0, ge=0, lt=2**31, description="The reply may not end sooner.")
    chat_template_kwargs: dict[str, Any] = Field({}, description="Variables for the template.")
    functions: list[Any] = Field([], max_length=0, description="Use `tools`.")
    service_tier: str = Field("auto", description="With `flex`, it gives way to other requests.")


class ReplyAudio(BaseModel):
    id: str
    data: str
    transcript: str
    expires_at: int


class Reply(BaseModel):
    role: Literal["assistant"] = "assistant"
    content: str | None
    refusal: None = None
    audio: ReplyAudio | None = None
    tool_calls: list[ToolCall] | None = None


class TopLogprob(BaseModel):
    token: str
    logprob: float
    bytes: list[int]


class ContentLogprob(TopLogprob):
    top_logprobs: list[TopLogprob]


class ChoiceLogprobs(BaseModel):
    content: list[ContentLogprob]
    refusal: None = None


class Choice(BaseModel):
    index: int = 0
    message: Reply
    logprobs: ChoiceLogprobs | None = None
    finish_reason: Literal["stop", "length", "tool_calls"]


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class ChatCompletion(BaseModel):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: Usage
