"""Bodies of /v1/responses."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from omni_ray.api.schemas import Fields, InlineAudio, ModelName, Short, shorthand
from omni_ray.api.schemas.chat import (
    ContentLogprob,
    Function,
    JsonSchemaFormat,
    MediaUrl,
    SingleReplyFields,
    Stops,
    Tokens,
    ToolName,
)
from omni_ray.api.schemas.refusals import (
    NO_FILES,
    NO_HOSTED_TOOLS,
    STATELESS,
    Unsupported,
    otherwise,
)

LOGPROBS = "message.output_text.logprobs"
ItemStatus = Literal["in_progress", "completed", "incomplete"]
FailureCode = Literal["server_error", "rate_limit_exceeded", "invalid_prompt"]
_FunctionType = Annotated[Literal["function"], otherwise(NO_HOSTED_TOOLS)]


class ResponseAudioFormat(Fields):
    sample_rate: Annotated[None, Unsupported("raw PCM is not read, so send a file such as WAV")] = (
        None
    )


class ResponseInputPart(Fields):
    type: Annotated[
        Literal["input_text", "output_text", "refusal", "input_image", "input_audio"],
        otherwise("this server takes input_text, output_text, refusal, input_image, input_audio"),
    ]
    file_id: Annotated[None, Unsupported(NO_FILES)] = None
    text: str | None = None
    refusal: str | None = None
    image_url: MediaUrl = None
    audio_url: MediaUrl = None
    input_audio: InlineAudio | None = None
    format: ResponseAudioFormat | None = None


_Parts = Annotated[
    list[ResponseInputPart] | None,
    shorthand(
        str | list[ResponseInputPart] | None,
        lambda value: [{"type": "input_text", "text": value}] if isinstance(value, str) else value,
    ),
]


class ResponseInputItem(Fields):
    """A message, a function call or its output. An earlier response's `output` holds these too."""

    type: Annotated[
        Literal["message", "function_call", "function_call_output", "reasoning"],
        otherwise(
            "this server is stateless and runs no hosted tools, so it takes only "
            "message, function_call and function_call_output items"
        ),
    ] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: _Parts = None
    call_id: Short | None = None
    name: Short | None = None
    arguments: str = "{}"
    output: _Parts = None
    namespace: Annotated[None, Unsupported("tools have no namespaces here", unless=[""])] = None

    @model_validator(mode="before")
    @classmethod
    def _by_type(cls, item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        if item.get("type") == "reasoning":  # another model's, whose parts are never read
            return {"type": "reasoning"}
        is_reference = item.get("id") and not (item.get("type") or item.get("role"))
        return {"type": "item_reference"} if is_reference else item


class ResponseToolType(Fields):
    """A base of its own, so that a hosted tool is refused before its missing name is."""

    type: _FunctionType = "function"


class ResponseFunctionTool(Function, ResponseToolType):
    defer_loading: Annotated[None, Unsupported(NO_HOSTED_TOOLS, unless=[False])] = None
    async_: Annotated[None, Unsupported("a reply always ends at its calls", unless=[False])] = (
        Field(None, alias="async")
    )
    allowed_callers: Annotated[None, Unsupported(NO_HOSTED_TOOLS, unless=[["direct"]])] = None


class ResponseNamedTool(ResponseToolType):
    name: ToolName


class ResponseToolChoice(Fields):
    type: Annotated[Literal["function", "allowed_tools"], otherwise(NO_HOSTED_TOOLS)]
    name: ToolName | None = None
    mode: Literal["auto", "required"] | None = None
    tools: list[ResponseNamedTool] | None = None


class ResponseTextFormat(JsonSchemaFormat):
    type: Literal["text", "json_object", "json_schema"] = "text"


class ResponseTextConfig(Fields):
    format: ResponseTextFormat = ResponseTextFormat()


class ResponseCacheOptions(Fields):
    prewarm: Annotated[None, Unsupported("every request generates a reply", unless=[False])] = None


class ResponsesRequest(SingleReplyFields):
    previous_response_id: Annotated[None, Unsupported(STATELESS, unless=[""])] = None
    conversation: Annotated[None, Unsupported(STATELESS, unless=[""])] = None
    context_management: Annotated[None, Unsupported(STATELESS, unless=[[]])] = None
    prompt: Annotated[None, Unsupported("this server is stateless, and stores no prompts")] = None
    background: Annotated[
        None,
        Unsupported("this server is stateless, so a response cannot be fetched later", [False]),
    ] = None
    # Other protocols' spellings
    max_tokens: Annotated[None, Unsupported("use `max_output_tokens`")] = None
    messages: Annotated[None, Unsupported("use `input`", unless=[[]])] = None
    system: Annotated[None, Unsupported("use `instructions`", unless=[""])] = None

    input: Annotated[
        list[ResponseInputItem],
        shorthand(
            str | list[ResponseInputItem],
            lambda value: [{"role": "user", "content": value}] if isinstance(value, str) else value,
        ),
    ] = []
    instructions: str | None = None
    model: ModelName = ""
    stream: bool = False
    max_output_tokens: Tokens | None = None
    stop: Stops = []
    tools: list[ResponseFunctionTool] = []
    tool_choice: Annotated[
        Literal["none", "auto", "required"] | ResponseToolChoice,
        otherwise(
            f"it must be none, auto, required, a function or allowed_tools: {NO_HOSTED_TOOLS}"
        ),
    ] = "auto"
    parallel_tool_calls: bool = True
    text: ResponseTextConfig = ResponseTextConfig()
    include: list[Short] = Field([], description=f"`{LOGPROBS}` adds log probabilities.")
    top_logprobs: int = Field(0, ge=0, le=20)
    metadata: dict[Short, Short] = Field({}, max_length=16, description="It is sent back.")
    service_tier: str = Field("auto", description="With `flex`, it gives way to other requests.")
    prompt_cache_options: ResponseCacheOptions | None = None


class InputTokenCount(BaseModel):
    object: Literal["response.input_tokens"] = "response.input_tokens"
    input_tokens: int


class ResponseOutputText(BaseModel):
    type: Literal["output_text"] = "output_text"
    text: str = ""
    annotations: list[None] = []
    logprobs: list[ContentLogprob] = []


class ResponseOutputMessage(BaseModel):
    type: Literal["message"] = "message"
    id: str
    role: Literal["assistant"] = "assistant"
    status: ItemStatus = "in_progress"
    content: list[ResponseOutputText] = []


class ResponseFunctionCall(BaseModel):
    type: Literal["function_call"] = "function_call"
    id: str
    call_id: str
    name: str
    arguments: str
    status: ItemStatus = "completed"


class ResponseInputDetails(BaseModel):
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class ResponseOutputDetails(BaseModel):
    reasoning_tokens: int = 0


class ResponseTokenUsage(BaseModel):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    input_tokens_details: ResponseInputDetails = ResponseInputDetails()
    output_tokens_details: ResponseOutputDetails = ResponseOutputDetails()


class ResponseFailure(BaseModel):
    code: FailureCode
    message: str


class ResponseIncompleteDetails(BaseModel):
    reason: Literal["max_output_tokens"] = "max_output_tokens"


class ResponseObject(BaseModel):
    id: str
    object: Literal["response"] = "response"
    created_at: int
    completed_at: int | None = None
    model: str
    status: ItemStatus | Literal["failed"] = "in_progress"
    output: list[ResponseOutputMessage | ResponseFunctionCall] = []
    usage: ResponseTokenUsage | None = None
    error: ResponseFailure | None = None
    incomplete_details: ResponseIncompleteDetails | None = None
    # The request's settings, as they were applied.
    instructions: str | None
    max_output_tokens: int | None
    temperature: float | None
    top_p: float | None
    top_logprobs: int
    tools: list[dict[str, Any]]
    tool_choice: str | dict[str, Any]
    parallel_tool_calls: bool
    text: dict[str, Any]
    metadata: dict[str, str]
    service_tier: Literal["default", "flex"]
    truncation: Literal["disabled"] = "disabled"
    background: Literal[False] = False
    previous_response_id: None = None
