"""Bodies of /v1/chat/completions."""

import secrets
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from omni_ray.api.schemas import Fields, InlineAudio, ModelName, Seed, Short, VoiceName, shorthand
from omni_ray.api.schemas.refusals import NO_HOSTED_TOOLS, NO_MODERATION, Unsupported
from omni_ray.api.schemas.speech import CloningFields

Penalty = Annotated[float, Field(ge=-2, le=2)]
Tokens = Annotated[int, Field(gt=0)]
ToolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,128}$")]
_Stop = Annotated[str, Field(max_length=256)]
_ONE_OR_MANY = shorthand(str | list[str], lambda v: [v] if isinstance(v, str) else v)
Stops = Annotated[list[_Stop], Field(max_length=16), _ONE_OR_MANY]
Role = Literal["system", "developer", "user", "assistant", "tool"]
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
    role: Role
    content: Annotated[
        list[ChatCompletionContentPart] | None,
        shorthand(
            str | list[ChatCompletionContentPart] | None,
            lambda value: [{"type": "text", "text": value}] if isinstance(value, str) else value,
        ),
    ] = None
    name: str | None = Field(None, description="Its author, for a template that shows one.")
    refusal: str | None = None
    audio: EarlierAudio | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: Short | None = None
    function_call: Annotated[None, Unsupported("use `tool_calls`", unless=[{}])] = None


class Function(Fields):
    name: ToolName
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    strict: bool | None = Field(default=None, description="Arguments must follow the schema.")


class Tool(Fields):
    type: Literal["function"] = "function"
    function: Function


class AllowedTools(Fields):
    mode: Literal["auto", "required"]
    tools: list[Tool]


class AllowedToolChoice(Fields):
    type: Literal["allowed_tools"]
    allowed_tools: AllowedTools


class AudioOutput(Fields):
    voice: VoiceName = ""
    format: AudioFormat | None = Field(default=None, description="`wav`, or `pcm16` in a stream.")


class StreamOptions(Fields):
    include_usage: bool = False


class JsonSchemaFormat(Fields):
    name: Short = "response"
    description: str = ""
    schema_: dict[str, Any] = Field(default={"type": "object"}, alias="schema")
    strict: bool = False


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchemaFormat | None = None


class SamplingFields(Fields):
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: float | None = Field(None, ge=0.1, le=10)
    seed: Seed | None = None


class ThinkerSampling(SamplingFields):
    max_tokens: Tokens | None = None


class ProcessorOptions(Fields):
    model_config = ConfigDict(extra="allow")  # so that the others can be refused by name

    use_audio_in_video: bool = False


_UseJsonSchema = Annotated[
    None, Unsupported("use this route's own field for a JSON schema", unless=["", [], {}])
]
_VllmOnly = Annotated[None, Unsupported("this option of vLLM's is not offered", [False, "", []])]
_NESTABLE = ("use_audio_in_video", "mm_processor_kwargs", *CloningFields.model_fields)
_NO_PREFILL = "a reply cannot be prefilled"


class UnsupportedChatFields(Fields):
    """OpenAI's and vLLM's fields that would change a reply, and that this server lacks."""

    function_call: Annotated[None, Unsupported("use `tool_choice`", unless=["none", "auto"])] = None
    web_search_options: Annotated[None, Unsupported(NO_HOSTED_TOOLS)] = None
    moderation: Annotated[None, Unsupported(NO_MODERATION)] = None
    continue_final_message: Annotated[None, Unsupported(_NO_PREFILL, unless=[False])] = None
    add_generation_prompt: Annotated[None, Unsupported(_NO_PREFILL, unless=[True])] = None
    structured_outputs: _UseJsonSchema = None
    guided_json: _UseJsonSchema = None
    guided_regex: _UseJsonSchema = None
    guided_choice: _UseJsonSchema = None
    guided_grammar: _UseJsonSchema = None
    allowed_token_ids: _VllmOnly = None
    bad_words: _VllmOnly = None
    chat_template: _VllmOnly = None
    documents: _VllmOnly = None
    echo: _VllmOnly = None
    include_stop_str_in_output: _VllmOnly = None
    prompt_logprobs: _VllmOnly = None
    truncate_prompt_tokens: _VllmOnly = None
    use_beam_search: _VllmOnly = None


class GenerationFields(SamplingFields, UnsupportedChatFields):
    """The fields that chat completions, Responses and Messages all take, or all refuse."""

    chat_template_kwargs: dict[str, Any] = Field({}, description="Variables for the template.")
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = Field({}, max_length=4096)
    stop_token_ids: list[Annotated[int, Field(ge=0)]] = Field([], max_length=256)
    ignore_eos: bool = Field(False, description="Generate up to the limit of tokens.")
    min_tokens: int = Field(0, ge=0, lt=2**31, description="The reply may not end sooner.")


class SingleReplyFields(GenerationFields):
    """Chat's fields that Responses and Messages lack, and that are easy to bring along."""

    n: Annotated[None, Unsupported("only a chat completion has several choices", [1])] = None
    modalities: Annotated[None, Unsupported("only a chat completion speaks", [["text"]])] = None
    logprobs: Annotated[None, Unsupported("this is chat's field", [False])] = None
    max_completion_tokens: Annotated[None, Unsupported("use this route's own limit")] = None
    response_format: _UseJsonSchema = None


class ChatRequest(CloningFields, GenerationFields):
    messages: list[ChatCompletionMessageParam] = Field(min_length=1)
    model: ModelName = ""
    modalities: list[Literal["text", "audio"]] = ["text"]
    audio: AudioOutput = AudioOutput()
    voice: VoiceName = Field("", description="Another name for `audio.voice`.")
    speaker: VoiceName = Field("", description="Another name for `audio.voice`.")
    instructions: str = Field("", description="How to speak, for a voice that can be told.")
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    max_completion_tokens: Tokens | None = None
    max_tokens: Tokens | None = None
    stop: Stops = []
    tools: list[Tool] = []
    tool_choice: Literal["none", "auto", "required"] | Tool | AllowedToolChoice = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat = ResponseFormat()
    n: int = Field(1, ge=1, description="How many replies to sample.")
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    functions: list[Any] = Field([], max_length=0, description="Use `tools`.")
    service_tier: str = Field("auto", description="With `flex`, it gives way to other requests.")
    use_audio_in_video: bool = Field(False, description="The model hears each video's sound too.")
    mm_processor_kwargs: ProcessorOptions = Field(
        ProcessorOptions(), description="vLLM's place for `use_audio_in_video`."
    )
    media_io_kwargs: dict[str, Any] = Field({}, description="Refused with an image or a video.")
    sampling_params_list: Annotated[
        list[ThinkerSampling],
        shorthand(list[ThinkerSampling], lambda v: v[:1] if isinstance(v, list) else v),
    ] = Field([], description="vLLM-Omni's, by stage. The first gives this request's defaults.")

    @model_validator(mode="before")
    @classmethod
    def _with_extra_body(cls, body: Any) -> Any:
        """vLLM-Omni also finds its own fields in an `extra_body` that a client left nested."""
        if not (isinstance(body, dict) and isinstance(nested := body.get("extra_body"), dict)):
            return body
        found = {key: nested[key] for key in _NESTABLE if nested.get(key) is not None}
        return body | {key: value for key, value in found.items() if body.get(key) is None}

    @property
    def hears_video(self) -> bool:
        return self.use_audio_in_video or self.mm_processor_kwargs.use_audio_in_video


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
