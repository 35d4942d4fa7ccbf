"""Translates a Responses body into the internal chat request."""

from collections.abc import Sequence

from omni_ray.api.inputs.attachments import Attachment
from omni_ray.api.inputs.chat_request import (
    FieldNames,
    InputMessage,
    InternalChatRequest,
    Piece,
    ToolChoice,
    TurnBuilder,
    generation_of,
    required,
    schema_format,
)
from omni_ray.api.schemas.chat import Function, Tool
from omni_ray.api.schemas.responses import (
    LOGPROBS,
    ResponseInputItem,
    ResponseInputPart,
    ResponsesRequest,
    ResponseTextFormat,
)
from omni_ray.errors import InvalidRequest
from omni_ray.messages import JsonFormat

NAMES = FieldNames(
    messages="input",
    instructions="instructions",
    tool_schema="tools[{}].parameters",
    json_format="text.format",
    json_schema="text.format.schema",
)


def from_responses(body: ResponsesRequest) -> InternalChatRequest:
    choice, allowed = _tool_choice(body)
    functions = (tool.model_dump(include=set(Function.model_fields)) for tool in body.tools)
    return InternalChatRequest(
        names=NAMES,
        model=body.model,
        instructions=body.instructions or "",
        messages=_messages(body.input),
        tools=[Tool(function=Function(**function)) for function in functions],
        tool_choice=choice,
        allowed_tools=allowed,
        parallel_tool_calls=body.parallel_tool_calls,
        json_format=_json_format(body.text.format),
        **generation_of(body),
        max_tokens=body.max_output_tokens,
        stop=body.stop,
        logprobs=body.top_logprobs if body.top_logprobs or LOGPROBS in body.include else None,
        service_tier=body.service_tier,
    )


def _tool_choice(body: ResponsesRequest) -> tuple[ToolChoice, set[str] | None]:
    given = body.tool_choice
    if isinstance(given, str):
        return given, None
    if given.type == "function":
        return Tool(function=Function(name=required(given.name, "tool_choice.name"))), None
    allowed = {tool.name for tool in required(given.tools, "tool_choice.tools")}
    return required(given.mode, "tool_choice.mode"), allowed


def _json_format(asked: ResponseTextFormat) -> JsonFormat | None:
    if asked.type != "json_schema":
        return {} if asked.type == "json_object" else None
    if "schema_" not in asked.model_fields_set:
        raise InvalidRequest("a format of type json_schema needs its `schema`", NAMES.json_schema)
    return schema_format(asked)


def _messages(items: Sequence[ResponseInputItem]) -> list[InputMessage]:
    turns = TurnBuilder()
    for n, item in enumerate(items):
        param = f"input[{n}]"
        if item.type == "message":
            role = required(item.role, f"{param}.role")
            turns.add_content(role, *_pieces(item.content, f"{param}.content"))
        elif item.type == "function_call":
            call_id = required(item.call_id, f"{param}.call_id")
            turns.add_call(call_id, required(item.name, f"{param}.name"), item.arguments)
        elif item.type == "function_call_output":
            pieces = _pieces(item.output, f"{param}.output")
            turns.add_result(item.call_id, f"{param}.call_id", pieces)
    return turns.messages


def _pieces(parts: Sequence[ResponseInputPart] | None, param: str) -> list[Piece]:
    return [_piece(part, f"{param}[{n}]") for n, part in enumerate(required(parts, param))]


def _piece(part: ResponseInputPart, param: str) -> Piece:
    match part.type:
        case "input_image":
            return Attachment("image", required(part.image_url, f"{param}.image_url"), param)
        case "input_audio":
            source = part.input_audio or required(part.audio_url, f"{param}.audio_url")
            return Attachment("audio", source, param)
        case "refusal":
            return required(part.refusal, f"{param}.refusal")
    return required(part.text, f"{param}.text")
