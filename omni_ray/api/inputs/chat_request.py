"""The internal chat request, into which chat completions, Responses and Messages translate."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, TypeVar

from omni_ray.api.inputs.attachments import Attachment
from omni_ray.api.schemas.chat import (
    FunctionCall,
    GenerationFields,
    JsonSchemaFormat,
    Role,
    Tool,
    ToolCall,
)
from omni_ray.api.schemas.speech import CloningFields
from omni_ray.errors import ContextTooLong, InvalidRequest
from omni_ray.messages import JsonFormat, SamplingOptions

T = TypeVar("T")
Piece = str | Attachment
ToolChoice = Literal["none", "auto", "required"] | Tool
SAMPLING = set(SamplingOptions.__annotations__)  # a request's fields have the same names


@dataclass(frozen=True)
class FieldNames:
    """What a protocol calls the fields that an error may blame. The defaults are the thinkers'."""

    messages: str = "messages"
    instructions: str = "messages"
    tool_schema: str = "tools[{}].function.parameters"
    json_format: str = "response_format"
    json_schema: str = "response_format.json_schema.schema"


@dataclass
class InputMessage:
    role: Role
    pieces: list[Piece] = field(default_factory=list)
    name: str | None = None  # of its author
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_call_id: str | None = None  # of the call whose result it is
    is_error: bool = False  # that call failed

    @property
    def characters(self) -> int:
        texts = [piece for piece in self.pieces if isinstance(piece, str)]
        arguments = [call.function.arguments for call in self.tool_calls]
        return sum(map(len, [*texts, *arguments, self.name or ""]))


@dataclass(frozen=True)
class VoiceRequest:
    """The voice to reply in. `param` is the field that names it."""

    name: str
    param: str
    cloning: CloningFields  # a clip here overrides the name
    instructions: str = ""  # how to speak


@dataclass(frozen=True, kw_only=True)
class InternalChatRequest:
    """What to generate, in no protocol's shape. Its media are not yet read."""

    names: FieldNames = FieldNames()
    model: str = ""
    instructions: str = ""  # a system prompt that stands outside the messages
    messages: Sequence[InputMessage]
    tools: Sequence[Tool] = ()
    tool_choice: ToolChoice = "auto"
    allowed_tools: Collection[str] | None = None  # if given, only these are offered
    parallel_tool_calls: bool = True
    json_format: JsonFormat | None = None
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    seed: int | None = None
    max_tokens: int | None = None
    min_tokens: int = 0
    ignore_eos: bool = False
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    stop: Sequence[str] = ()
    stop_tokens: Sequence[int] = ()
    reports_stop: bool = False  # the client is told which stop string ended the reply
    logprobs: int | None = None  # report each token's, with so many of the likeliest tokens
    n: int = 1
    voice: VoiceRequest | None = None  # without one, the reply is only text
    service_tier: str = "auto"
    picture_settings: Sequence[str] = ()  # the fields that say how to sample images or video

    @property
    def attachments(self) -> list[Attachment]:
        return [p for message in self.messages for p in message.pieces if isinstance(p, Attachment)]

    @property
    def offered_tools(self) -> dict[int, Tool]:
        """The tools that the model is shown, by their place in the request."""
        allowed, tools = self.allowed_tools, enumerate(self.tools)
        return {n: tool for n, tool in tools if allowed is None or tool.function.name in allowed}

    @property
    def longest_field(self) -> str:
        """The field to blame for a prompt that is too long."""
        rest = sum(message.characters for message in self.messages)
        is_instructions = len(self.instructions) > rest and not self.attachments
        return self.names.instructions if is_instructions else self.names.messages

    @contextmanager
    def blaming_client_fields(self) -> Iterator[None]:
        """Rename the field in a thinker's refusal to the one that the client wrote."""
        try:
            yield
        except InvalidRequest as error:
            ours, theirs = FieldNames(), self.names
            paths = {ours.json_format: theirs.json_format, ours.json_schema: theirs.json_schema}
            for offered, given in enumerate(self.offered_tools):
                paths[ours.tool_schema.format(offered)] = theirs.tool_schema.format(given)
            if error.param == ours.messages:  # in the message, that is only a word
                is_long = isinstance(error, ContextTooLong)
                error.param = self.longest_field if is_long else theirs.messages
            elif error.param in paths:
                error.message = error.message.replace(error.param, paths[error.param], 1)
                error.param = paths[error.param]
            raise


class TurnBuilder:
    """Gathers a flat run of content, calls and results into messages.

    Neighbours of one role are joined, since many chat templates want the roles to alternate.
    """

    def __init__(self) -> None:
        self.messages: list[InputMessage] = []
        self._call_ids: set[str] = set()

    def add_content(self, role: Role, *pieces: Piece) -> None:
        self._turn("system" if role == "developer" else role).pieces += pieces

    def add_call(self, call_id: str, name: str, arguments: str) -> None:
        self._call_ids.add(call_id)
        function = FunctionCall(name=name, arguments=arguments)
        self._turn("assistant").tool_calls.append(ToolCall(id=call_id, function=function))

    def add_result(
        self, call_id: str | None, param: str, pieces: list[Piece], is_error: bool = False
    ) -> None:
        """`param` is the field that holds `call_id`."""
        if required(call_id, param) not in self._call_ids:
            problem = (
                "no call before it has this id. This server is stateless, so send the call too"
            )
            raise InvalidRequest(f"{param}: {problem}", param)
        self.messages.append(InputMessage("tool", pieces, tool_call_id=call_id, is_error=is_error))

    def _turn(self, role: Role) -> InputMessage:
        if not self.messages or self.messages[-1].role != role:
            self.messages.append(InputMessage(role))
        return self.messages[-1]


def required(value: T | None, param: str) -> T:
    """A field that its object's `type` calls for."""
    if value is None:
        raise InvalidRequest(f"{param}: Field required", param)
    return value


class Generation(TypedDict):
    """The fields of an `InternalChatRequest` that every protocol spells alike."""

    template_kwargs: Mapping[str, Any]
    sampling: SamplingOptions
    seed: int | None
    min_tokens: int
    ignore_eos: bool
    logit_bias: Mapping[int, float]
    stop_tokens: Sequence[int]


def generation_of(fields: GenerationFields) -> Generation:
    return Generation(
        template_kwargs=fields.chat_template_kwargs,
        sampling=SamplingOptions.of(fields.model_dump(include=SAMPLING)),
        seed=fields.seed,
        min_tokens=fields.min_tokens,
        ignore_eos=fields.ignore_eos,
        logit_bias=fields.logit_bias,
        stop_tokens=fields.stop_token_ids,
    )


def schema_format(given: JsonSchemaFormat) -> JsonFormat:
    json_format = JsonFormat(name=given.name, schema=given.schema_, strict=given.strict)
    if given.description:
        json_format["description"] = given.description
    return json_format
