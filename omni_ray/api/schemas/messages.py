"""Bodies of /v1/messages and /v1/messages/count_tokens, which are Anthropic's Messages API."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from omni_ray.api.schemas import Fields, ModelName, Short, shorthand
from omni_ray.api.schemas.chat import SingleReplyFields, Stops, Tokens, ToolName
from omni_ray.api.schemas.refusals import (
    NO_FILES,
    NO_HOSTED_TOOLS,
    STATELESS,
    Unsupported,
    otherwise,
)

StopReason = Literal[
    "end_turn", "max_tokens", "stop_sequence", "tool_use", "model_context_window_exceeded"
]


def _as_blocks(value: Any) -> Any:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


class AnthropicImageSource(Fields):
    type: Annotated[Literal["base64", "url"], otherwise(f"it must be base64 or url: {NO_FILES}")]
    data: str | None = None
    url: str | None = Field(None, description="An address on one of the `media_hosts`.")


class AnthropicImageTransformations(Fields):
    oversized_image: Annotated[
        None, Unsupported("a large image is always scaled", ["downsize"])
    ] = None


class AnthropicContent(Fields):
    """Text or an image."""

    type: Annotated[Literal["text", "image"], otherwise("a result may hold only text and images")]
    text: str | None = None
    source: AnthropicImageSource | None = None
    transformations: AnthropicImageTransformations | None = None


class AnthropicBlock(Fields):
    """One block of a message. Its `type` says which of the fields it has."""

    type: Annotated[
        Literal["text", "image", "tool_use", "tool_result", "thinking", "redacted_thinking"],
        otherwise("this server takes only text, image, tool_use and tool_result blocks"),
    ]
    text: str | None = None
    source: AnthropicImageSource | None = None
    transformations: AnthropicImageTransformations | None = None
    id: Short | None = None
    name: Short | None = None
    input: dict[str, Any] = {}
    tool_use_id: Short | None = None
    content: Annotated[
        list[AnthropicContent], shorthand(str | list[AnthropicContent], _as_blocks)
    ] = []
    is_error: bool = False
    status: Annotated[
        Literal["completed", "failed"], otherwise("a result must be completed or failed")
    ] = "completed"


class AnthropicMessageParam(Fields):
    role: Literal["user", "assistant", "system"]
    content: Annotated[list[AnthropicBlock], shorthand(str | list[AnthropicBlock], _as_blocks)]


class AnthropicSystemBlock(Fields):
    type: Literal["text"] = "text"
    text: str


class AnthropicTool(Fields):
    type: Annotated[Literal["custom"], otherwise(NO_HOSTED_TOOLS)] = "custom"
    name: ToolName
    description: str = ""
    input_schema: dict[str, Any]
    input_examples: list[dict[str, Any]] = []
    strict: bool | None = Field(default=None, description="The input must follow the schema.")
    defer_loading: Annotated[None, Unsupported(NO_HOSTED_TOOLS, unless=[False])] = None
    allowed_callers: Annotated[None, Unsupported(NO_HOSTED_TOOLS, unless=[["direct"]])] = None


class AnthropicToolChoice(Fields):
    type: Literal["auto", "any", "tool", "none"]
    name: ToolName | None = None
    disable_parallel_tool_use: bool = False


class AnthropicOutputFormat(Fields):
    type: Literal["json_schema"]
    schema_: dict[str, Any] = Field(alias="schema")


class AnthropicOutputConfig(Fields):
    format: AnthropicOutputFormat | None = None


class AnthropicThinking(Fields):
    # The other kinds leave it to the model whether to think.
    type: Annotated[
        Literal["disabled", "adaptive", "between_tools"],
        otherwise("this server returns no thinking blocks; use adaptive or disabled"),
    ]


class AnthropicContextEdit(Fields):
    # Earlier thinking never reaches the prompt, so an edit that clears it is already made.
    type: Annotated[
        str, Field(pattern="^clear_thinking"), otherwise("this server never edits a conversation")
    ]


class AnthropicContextManagement(Fields):
    edits: list[AnthropicContextEdit] = []


class CountTokensRequest(SingleReplyFields):
    container: Annotated[None, Unsupported(NO_HOSTED_TOOLS)] = None
    mcp_servers: Annotated[None, Unsupported(NO_HOSTED_TOOLS, unless=[[]])] = None
    compaction: Annotated[None, Unsupported(STATELESS)] = None
    thread: Annotated[None, Unsupported(STATELESS)] = None
    resumption: Annotated[None, Unsupported(STATELESS)] = None
    # OpenAI's spellings
    stop: Annotated[None, Unsupported("use `stop_sequences`", unless=["", []])] = None
    instructions: Annotated[None, Unsupported("use `system`", unless=[""])] = None

    messages: list[AnthropicMessageParam] = Field(min_length=1)
    system: Annotated[
        list[AnthropicSystemBlock], shorthand(str | list[AnthropicSystemBlock], _as_blocks)
    ] = []
    model: ModelName = ""
    tools: list[AnthropicTool] = []
    tool_choice: AnthropicToolChoice = AnthropicToolChoice(type="auto")
    output_config: AnthropicOutputConfig = AnthropicOutputConfig()
    output_format: AnthropicOutputFormat | None = Field(
        None, description="The older name of `output_config.format`."
    )
    thinking: AnthropicThinking | None = None
    context_management: AnthropicContextManagement | None = None


class MessagesRequest(CountTokensRequest):
    max_tokens: Tokens
    stop_sequences: Stops = []
    stream: bool = False


class AnthropicText(BaseModel):
    type: Literal["text"] = "text"
    text: str = ""


class AnthropicToolUse(BaseModel):
    type: Literal["tool_use"] = "tool_use"
    id: str
    name: str
    input: dict[str, Any] = {}


class AnthropicTokenCount(BaseModel):
    input_tokens: int


class AnthropicUsage(AnthropicTokenCount):
    output_tokens: int = 0


class AnthropicMessage(BaseModel):
    id: str
    type: Literal["message"] = "message"
    role: Literal["assistant"] = "assistant"
    model: str
    content: list[AnthropicText | AnthropicToolUse] = []
    stop_reason: StopReason | None = None
    stop_sequence: str | None = None
    usage: AnthropicUsage


class AnthropicErrorDetail(BaseModel):
    type: str
    message: str


class AnthropicErrorBody(BaseModel):
    type: Literal["error"]
    error: AnthropicErrorDetail
    request_id: str | None
