"""Translates the body of Anthropic's Messages into the internal chat request."""

import json
from collections.abc import Sequence
from dataclasses import replace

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
)
from omni_ray.api.schemas import InlineAudio
from omni_ray.api.schemas.chat import Function, Tool, Url
from omni_ray.api.schemas.messages import (
    AnthropicBlock,
    AnthropicContent,
    AnthropicMessageParam,
    AnthropicTool,
    AnthropicToolChoice,
    CountTokensRequest,
    MessagesRequest,
)
from omni_ray.errors import InvalidRequest
from omni_ray.messages import JsonFormat

ROLE_OF_BLOCK = {"tool_use": "assistant", "tool_result": "user"}


def from_messages(body: MessagesRequest) -> InternalChatRequest:
    request = from_count_tokens(body)
    if request.messages and request.messages[-1].role == "assistant":
        param = f"messages[{len(body.messages) - 1}]"
        problem = "a reply cannot be prefilled, so the assistant's message cannot be the last"
        raise InvalidRequest(f"{param}: {problem}", param)
    return replace(request, max_tokens=body.max_tokens, stop=body.stop_sequences, reports_stop=True)


def from_count_tokens(body: CountTokensRequest) -> InternalChatRequest:
    """All of a request that makes its prompt."""
    output = body.output_config.format or body.output_format
    output_param = "output_config.format" if body.output_config.format else "output_format"
    names = FieldNames(
        instructions="system",
        tool_schema="tools[{}].input_schema",
        json_format=output_param,
        json_schema=f"{output_param}.schema",
    )
    return InternalChatRequest(
        names=names,
        model=body.model,
        instructions="\n".join(block.text for block in body.system if block.text),
        messages=_messages(body.messages),
        tools=list(map(_tool, body.tools)),
        tool_choice=_tool_choice(body.tool_choice),
        parallel_tool_calls=not body.tool_choice.disable_parallel_tool_use,
        json_format=JsonFormat(schema=output.schema_, strict=True) if output else None,
        **generation_of(body),
    )


def _tool(tool: AnthropicTool) -> Tool:
    examples = (
        f"Example input: {json.dumps(it, ensure_ascii=False)}" for it in tool.input_examples
    )
    about = "\n".join(filter(None, [tool.description, *examples]))
    schema, strict = tool.input_schema, tool.strict
    return Tool(
        function=Function(name=tool.name, description=about, parameters=schema, strict=strict)
    )


def _tool_choice(given: AnthropicToolChoice) -> ToolChoice:
    if given.type == "tool":
        return Tool(function=Function(name=required(given.name, "tool_choice.name")))
    return "required" if given.type == "any" else given.type


def _messages(messages: Sequence[AnthropicMessageParam]) -> list[InputMessage]:
    turns = TurnBuilder()
    for m, message in enumerate(messages):
        for n, block in enumerate(message.content):
            param = f"messages[{m}].content[{n}]"
            if (role := ROLE_OF_BLOCK.get(block.type, message.role)) != message.role:
                raise InvalidRequest(f"{param}: only the {role} can send a {block.type}", param)
            if block.type == "tool_use":
                call_id = required(block.id, f"{param}.id")
                name = required(block.name, f"{param}.name")
                turns.add_call(call_id, name, json.dumps(block.input, ensure_ascii=False))
            elif block.type == "tool_result":
                parts = enumerate(block.content)
                pieces = [_piece(part, f"{param}.content[{k}]") for k, part in parts]
                failed = block.is_error or block.status == "failed"
                turns.add_result(block.tool_use_id, f"{param}.tool_use_id", pieces, failed)
            elif block.type in ("text", "image"):
                turns.add_content(message.role, _piece(block, param))
    last = turns.messages[-1] if turns.messages else None
    is_empty_prefill = (
        last and last.role == "assistant" and not (any(last.pieces) or last.tool_calls)
    )
    return turns.messages[:-1] if is_empty_prefill else turns.messages


def _piece(block: AnthropicBlock | AnthropicContent, param: str) -> Piece:
    if block.type == "text":
        return required(block.text, f"{param}.text")
    source = required(block.source, f"{param}.source")
    if source.type == "url":
        return Attachment("image", Url(url=required(source.url, f"{param}.source.url")), param)
    # `InlineAudio` is any file in base64.
    data = InlineAudio(data=required(source.data, f"{param}.source.data"))
    return Attachment("image", data, param)
