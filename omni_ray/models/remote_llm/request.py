"""Builds the body of the upstream's request."""

import json
import re
from collections.abc import Collection
from typing import Any

from omni_ray.errors import ContextTooLong
from omni_ray.messages import REPLY_SHARE, ChatMessage, ChatOptions, Conversation, JsonFormat
from omni_ray.models.remote_llm.options import RemoteOptions

Body = dict[str, Any]
SEEDS = 2**31  # every server takes these, and llama.cpp reads some others as "random"
MOST_STOPS = 4  # OpenAI's limit. Our own parser applies them all.
# The fields that some servers refuse, and that a reply can do without. `max_completion_tokens` is
# the name that a refusal of `max_tokens` asks for, `schema` is that of a `json_object`, and `name`
# is a message's.
ADAPTABLE = re.compile(
    r"\b(seed|stream_options|stop|parallel_tool_calls|repeat_penalty|schema"
    r'|max_completion_tokens|name(?! "))\b'  # Gemini's `Unknown name "seed"` is about the seed
)
BYTES_A_TOKEN = 3  # fewer than most text has, so that an estimate errs high


def request_body(model: str, options: ChatOptions, seed: int, remote: RemoteOptions) -> Body:
    """A streamed chat request. What the client left unset is left to the upstream."""
    conversation = options.conversation
    body: Body = {
        "model": model,
        "messages": list(map(_message, conversation["messages"])),
        "stream": True,
        "stream_options": {"include_usage": True},
        "seed": seed % SEEDS,  # so that a replay after a crash says the same
        **(options.sampling or {}),
        **_tools(conversation),
    }
    optional = {
        "max_tokens": options.max_tokens,
        # An upstream drops the stop string that it meets, and need not say that it met one.
        "stop": [] if options.reports_stop else list(filter(None, options.stop))[:MOST_STOPS],
        "stop_token_ids": list(options.stop_tokens),
        "logit_bias": {str(token): bias for token, bias in options.logit_bias},
        "logprobs": options.logprobs is not None,
        "top_logprobs": options.logprobs,
        "ignore_eos": options.ignore_eos,
        "min_tokens": options.min_tokens,
        "repeat_penalty": body.get("repetition_penalty"),  # llama.cpp's name for it
        "chat_template_kwargs": conversation.get("template_kwargs"),
    }
    body |= {field: value for field, value in optional.items() if value}
    if "json_format" in conversation:
        body["response_format"] = _response_format(conversation["json_format"])
    if options.leave_room and remote.context:
        _check_room(body, remote.context)
    return _with_defaults(body, remote.extra_body)


def adapted(body: Body, fields: Collection[str]) -> Body:
    """The body for a server whose refusals named these `ADAPTABLE` fields."""
    body = dict(body)
    for field in fields:
        if field == "max_completion_tokens":
            if "max_tokens" in body:
                body[field] = body.pop("max_tokens")
        elif field == "schema":
            if body.get("response_format", {}).get("type") == "json_object":
                body["response_format"] = {"type": "json_object"}
        elif field == "name":
            body["messages"] = [
                {key: value for key, value in message.items() if key != field}
                for message in body["messages"]
            ]
        else:
            body.pop(field, None)
    return body


def _message(message: ChatMessage) -> Body:
    if not (calls := message.get("tool_calls")):
        return dict(message)
    return {**message, "content": message["content"] or None, "tool_calls": list(map(_call, calls))}


def _call(call: Body) -> Body:
    arguments = call["function"]["arguments"]
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return call | {"function": call["function"] | {"arguments": arguments}}


def _tools(conversation: Conversation) -> Body:
    if not (tools := conversation.get("tools")):
        return {}
    fields: Body = {"tools": tools}
    if must_call := conversation.get("must_call"):
        # llama.cpp and Ollama ignore a named choice, so the others are not offered.
        offered = [tool for tool in tools if must_call in (True, tool["function"]["name"])]
        fields = {"tools": offered, "tool_choice": "required"}
    if conversation.get("single_call"):
        fields["parallel_tool_calls"] = False
    return fields


def _response_format(json_format: JsonFormat) -> Body:
    if "schema" in json_format:
        return {"type": "json_schema", "json_schema": {"name": "reply", **json_format}}
    return {"type": "json_object", "schema": {"type": "object"}}  # llama.cpp needs the schema


def _check_room(body: Body, context: int) -> None:
    """Refuse a prompt that leaves little room. With no tokenizer, its length is an estimate."""
    prompt = json.dumps([body["messages"], body.get("tools")], ensure_ascii=False)
    tokens = len(prompt.encode(errors="replace")) // BYTES_A_TOKEN
    if tokens + min(body.get("max_tokens", context), context // REPLY_SHARE) > context:
        problem = f"the messages are about {tokens} tokens; the model's context is {context}"
        raise ContextTooLong(problem, "messages")


def _with_defaults(body: Body, defaults: Body) -> Body:
    if defaults.get("max_completion_tokens"):  # or the request would have both limits
        body = adapted(body, ["max_completion_tokens"])
    merged = defaults | body
    if isinstance(variables := defaults.get("chat_template_kwargs"), dict):
        merged["chat_template_kwargs"] = variables | body.get("chat_template_kwargs", {})
    return {field: value for field, value in merged.items() if defaults.get(field, "") is not None}
