import json
import random

import anthropic
import pydantic
import pytest
from anthropic.types import MessageTokensCount

from omni_ray.errors import ContextTooLong, InvalidRequest, StageFailed
from tests.api.routes.protocols import (
    CALL,
    HI,
    PROMPT_TOKENS,
    SCHEMA,
    claude,
    message_events,
    message_of,
    refusal_of,
    strictly,
)
from tests.support import LLM

ASKED = {"model": "claude-sonnet-5", "max_tokens": 3, "messages": HI}
TOOL = {"name": "look_up", "input_schema": SCHEMA}
USE = {"type": "tool_use", "id": "a", "name": "look_up", "input": {"number": 52}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
JSON = {"type": "json_schema", "schema": SCHEMA}


def post(server, **body):
    return server.http.post("/v1/messages", json=ASKED | body)


def count(server, **body):
    reply = server.http.post("/v1/messages/count_tokens", json={"messages": HI, **body})
    return strictly(MessageTokensCount, reply.json()).input_tokens


def user(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def answering(**result):
    block = {"type": "tool_result", "tool_use_id": "a", **result}
    return {"messages": [*HI, {"role": "assistant", "content": [USE]}, *user(block)["messages"]]}


def without_ids(message):
    exclude = {"id": True, "content": {"__all__": {"id"}}}
    return message.model_dump(exclude=exclude, exclude_none=True)


@pytest.mark.parametrize("seed", range(12))
def test_a_stream_is_complete_and_in_order_and_equals_the_whole(told, teller, seed):
    rng = random.Random(seed)
    texts = rng.choices(["", "a", " é\u2028", "\n\nevent: x"], k=rng.randrange(4))
    calls = [CALL] * rng.randrange(3)
    teller.tell(*texts, tool_calls=calls or None)
    start, *middle, last, stop = message_events(post(told, tools=[TOOL], stream=True))
    deltas = list(filter(None, texts)) or ([] if calls else [""])
    sizes = ([len(deltas)] if deltas else []) + [1] * len(calls)
    assert [(event.index, event.type.removeprefix("content_block_")) for event in middle] == [
        (index, kind)
        for index, size in enumerate(sizes)
        for kind in ("start", *["delta"] * size, "stop")
    ]
    assert (start.message.usage.input_tokens, start.message.content) == (PROMPT_TOKENS, [])
    assert (last.usage.output_tokens, stop.type) == (len(texts), "message_stop")
    whole = message_of(post(told, tools=[TOOL]))
    assert [block.text if block.type == "text" else block.input for block in whole.content] == [
        *(["".join(texts)] if deltas else []),
        *[USE["input"]] * len(calls),
    ]
    with claude(told).messages.stream(**ASKED, tools=[TOOL]) as stream:
        assert without_ids(stream.get_final_message()) == without_ids(whole)


@pytest.mark.parametrize(
    ("tokens", "last", "reason", "sequence"),
    [
        (1, {}, "end_turn", None),
        (1, {"stop_string": "END"}, "stop_sequence", "END"),
        (1, {"tool_calls": [CALL]}, "tool_use", None),
        (3, {"finish_reason": "length"}, "max_tokens", None),
        (2, {"finish_reason": "length"}, "model_context_window_exceeded", None),
    ],
)
def test_stop_reasons(told, teller, tokens, last, reason, sequence):
    teller.tell(*"a" * tokens, **last)
    for ending in (message_of(post(told)), message_events(post(told, stream=True))[-2].delta):
        assert (ending.stop_reason, ending.stop_sequence) == (reason, sequence)


def test_a_failure_ends_a_stream_with_an_error_event(told, teller):
    teller.tell("Hel", error=StageFailed("out of memory"))
    *_, delta, error = message_events(post(told, stream=True))
    assert (delta.delta.text, error.error.type) == ("Hel", "api_error")
    with pytest.raises(anthropic.APIStatusError, match="out of memory"):
        list(claude(told).messages.create(**ASKED, stream=True))
    assert refusal_of(post(told))[:2] == (500, "api_error")


def test_the_sdk_parses_structured_output(told, teller):
    class Order(pydantic.BaseModel):
        number: int

    teller.tell('{"number": 52}')
    message = claude(told).messages.parse(**ASKED, output_format=Order)
    assert message.parsed_output == Order(number=52)
    assert teller.conversation["json_format"]["schema"]["required"] == ["number"]


def test_blocks_become_the_turns_of_a_chat(told, teller):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    uses = [thought, {"type": "text", "text": "One moment."}, USE, USE | {"id": "b"}]
    results = [
        {"type": "tool_result", "tool_use_id": "a"},
        {"type": "tool_result", "tool_use_id": "b", "content": "No order.", "is_error": True},
        {"type": "text", "text": "Well?"},
    ]
    messages = [*HI, *HI, {"role": "assistant", "content": uses}, *user(*results)["messages"]]
    system = [{"type": "text", "text": text, "cache_control": {"type": "x"}} for text in "AB"]
    empty = {"role": "assistant", "content": ""}
    message_of(post(told, messages=[*messages, empty], system=system))
    function = {"name": "look_up", "arguments": USE["input"]}
    calls = [{"id": each, "type": "function", "function": function} for each in "ab"]
    assert teller.conversation["messages"] == [
        {"role": "system", "content": "A\nB"},
        {"role": "user", "content": "Hi\nHi"},
        {"role": "assistant", "content": "One moment.", "tool_calls": calls},
        {"role": "tool", "content": "", "tool_call_id": "a"},
        {"role": "tool", "content": "The tool call failed.\nNo order.", "tool_call_id": "b"},
        {"role": "user", "content": "Well?"},
    ]


@pytest.mark.parametrize(
    ("choice", "must_call", "single_call"),
    [
        ({"type": "auto"}, False, False),
        ({"type": "any", "disable_parallel_tool_use": True}, True, True),
        ({"type": "tool", "name": "look_up"}, "look_up", False),
        ({"type": "none"}, None, None),
    ],
)
def test_tool_choice(told, teller, choice, must_call, single_call):
    message_of(post(told, tools=[TOOL], tool_choice=choice))
    conversation = teller.conversation
    assert (conversation.get("must_call"), conversation.get("single_call")) == (
        must_call,
        single_call,
    )


def test_settings_reach_the_thinker(told, teller):
    sampling = {"temperature": 0.5, "top_p": 0.25, "top_k": 3}
    tool = TOOL | {"description": "Finds it.", "input_examples": [{"number": 1}], "strict": True}
    idle = {"thinking": {"type": "adaptive"}, "metadata": {"user_id": "u"}}
    idle["context_management"] = {"edits": [{"type": "clear_thinking_20251015"}]}
    message_of(
        post(told, **sampling, **idle, tools=[tool], stop_sequences=["."], output_format=JSON)
    )
    options = teller.options
    assert (dict(options.sampling), options.max_tokens, options.stop) == (sampling, 3, (".",))
    assert options.conversation["json_format"]["schema"] == SCHEMA
    assert options.conversation["tools"][0]["function"] == {
        "name": "look_up",
        "description": 'Finds it.\nExample input: {"number": 1}',
        "parameters": SCHEMA,
        "strict": True,
    }


def test_odd_arguments_leave_the_reply_valid_json(told, teller):
    teller.tell(tool_calls=[CALL | {"arguments": '{"a": 1e999, "b": "\\ud800"}'}])
    reply = json.loads(post(told).text, parse_constant=pytest.fail)
    assert reply["content"][0]["input"] == {"a": None, "b": "\ud800"}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"max_tokens": None}, "max_tokens"),
        ({"system": [IMAGE]}, "system[0].type"),
        ({"messages": [*HI, {"role": "assistant", "content": "It is"}]}, "messages[1]"),
        (user(), "messages"),
        (user(IMAGE), "messages[0].content[0]"),
        (answering(content=[IMAGE]), "messages[2].content[0].content[0]"),
        (user({"type": "document", "source": {"type": "text"}}), "messages[0].content[0].type"),
        (user(IMAGE | {"source": {"type": "file"}}), "messages[0].content[0].source.type"),
        (user(IMAGE | {"source": {"type": "url"}}), "messages[0].content[0].source.url"),
        (user(USE), "messages[0].content[0]"),
        (answering(tool_use_id="b"), "messages[2].content[0].tool_use_id"),
        (answering(status="running"), "messages[2].content[0].status"),
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools[0].type"),
        ({"tools": [TOOL], "tool_choice": {"type": "tool", "name": "other"}}, "tool_choice"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "thinking.type"),
        ({"container": "c"}, "container"),
        ({"mcp_servers": [{"name": "m"}]}, "mcp_servers"),
        (
            {"context_management": {"edits": [{"type": "compact"}]}},
            "context_management.edits[0].type",
        ),
    ],
)
def test_a_refusal_names_its_field(told, body, param):
    assert refusal_of(post(told, stream=True, **body)) == (400, "invalid_request_error", param)


@pytest.mark.parametrize(
    ("kind", "theirs", "ours"),
    [
        (ContextTooLong, "messages", "system"),
        (InvalidRequest, "response_format.json_schema.schema", "output_config.format.schema"),
        (InvalidRequest, "tools[0].function.parameters", "tools[0].input_schema"),
    ],
)
def test_a_thinkers_refusal_names_the_clients_field(told, teller, kind, theirs, ours):
    teller.tell(error=kind("no", theirs))
    reply = post(told, system="Be brief.", tools=[TOOL], output_config={"format": JSON})
    assert refusal_of(reply) == (400, "invalid_request_error", ours)


def test_other_errors_have_anthropics_types(told):
    assert refusal_of(post(told, system="a" * 2001)) == (413, "invalid_request_error", "system")
    assert refusal_of(post(told, model="other")) == (404, "not_found_error", "model")
    assert refusal_of(told.http.post("/v1/messages/batches"))[:2] == (404, "not_found_error")


def test_a_real_model_reports_its_stop_sequence_and_counts_as_it_runs(api):
    whole = message_of(post(api, temperature=0, max_tokens=6))
    text = whole.content[0].text
    stop = text[4:7]
    stopped = message_of(post(api, temperature=0, max_tokens=6, stop_sequences=["§", stop]))
    assert (whole.model, whole.stop_reason) == (LLM, "max_tokens")
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", stop)
    assert stopped.content[0].text == text.partition(stop)[0]
    assert count(api) == whole.usage.input_tokens
    rich = {"system": "Be brief.", "tools": [TOOL], "tool_choice": {"type": "any"}}
    assert count(api, **rich) == message_of(post(api, **rich, max_tokens=1)).usage.input_tokens


def test_a_prompt_longer_than_the_context_is_counted_and_not_answered(api):
    assert count(api, system="word " * 9000) > 9000
    assert refusal_of(post(api, system="word " * 9000)) == (400, "invalid_request_error", "system")
