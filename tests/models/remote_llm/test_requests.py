"""What goes to the upstream."""

import json

import pytest

from omni_ray.errors import ContextTooLong, UpstreamRejected
from omni_ray.messages import SamplingOptions
from tests.models.remote_llm.asking import (
    MESSAGES,
    PARAMETERS,
    TOOLS,
    post,
    remote_pipeline,
    reply_of,
    text_of,
)
from tests.upstream import MODEL, Plain, calls, refuses, says

ALWAYS = {
    "model": MODEL,
    "messages": MESSAGES,
    "stream": True,
    "stream_options": {"include_usage": True},
}
SCHEMA = {"name": "order", "schema": PARAMETERS, "strict": True}


@pytest.mark.parametrize("seed", [0, -1, 2**32 - 1, 2**64 - 1])
def test_a_plain_request_has_only_standard_fields_and_a_small_seed(server, upstream, seed):
    upstream.script(says("Hi."))
    post(server, seed=seed)
    assert upstream.requests == [ALWAYS | {"seed": seed % 2**31}]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ({"temperature": 0, "top_p": 0.5, "top_k": 3, "presence_penalty": 1}, None),
        ({"max_tokens": 9, "min_tokens": 2, "ignore_eos": True}, None),
        ({"logit_bias": {"7": -100}, "logprobs": True, "top_logprobs": 2}, None),
        ({"chat_template_kwargs": {"enable_thinking": False}}, None),
        ({"response_format": {"type": "json_schema", "json_schema": SCHEMA}}, None),
        ({"tools": TOOLS, "parallel_tool_calls": False}, None),
        ({"tools": TOOLS, "tool_choice": "required"}, None),
        ({"tools": TOOLS, "tool_choice": "none"}, {}),
        (
            {"tools": TOOLS, "tool_choice": TOOLS[1]},
            {"tools": TOOLS[1:], "tool_choice": "required"},
        ),
        ({"max_completion_tokens": 9}, {"max_tokens": 9}),
        ({"stop": list("abcde")}, {"stop": list("abcd")}),
        ({"stop_token_ids": [5]}, None),
        ({"repetition_penalty": 2}, {"repetition_penalty": 2, "repeat_penalty": 2}),
    ],
)
def test_what_the_client_sets_is_passed_on(server, upstream, given, sent):
    upstream.script(says("{}"))
    post(server, seed=1, **given)
    assert upstream.requests == [ALWAYS | {"seed": 1} | (given if sent is None else sent)]


@pytest.mark.parametrize("arguments", ['{"order": "é1", "note": null}', "not JSON"])
def test_earlier_calls_go_back_as_text(server, upstream, arguments):
    upstream.script(says("It has shipped."))
    call = {"id": "a", "type": "function", "function": {"name": "look_up", "arguments": arguments}}
    messages = [
        *MESSAGES,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "shipped", "tool_call_id": "a"},
    ]
    post(server, messages=messages, tools=TOOLS).raise_for_status()
    assert upstream.requests[0]["messages"] == messages


def test_extra_body_gives_defaults_and_removes_fields(upstream):
    upstream.script(says("Hi."))
    variables = {"enable_thinking": False, "tone": "dry"}
    extra = {"temperature": 0.2, "top_p": 0.9, "seed": None, "max_completion_tokens": 99}
    pipeline = remote_pipeline(upstream, extra_body=extra | {"chat_template_kwargs": variables})
    sampling = SamplingOptions(temperature=1.0)
    reply_of(pipeline, {"template_kwargs": {"tone": "warm"}}, sampling=sampling, max_tokens=5)
    expected = {"temperature": 1, "top_p": 0.9, "max_completion_tokens": 5}
    expected["chat_template_kwargs"] = variables | {"tone": "warm"}
    assert upstream.requests == [ALWAYS | expected]


def fussy(body):
    """Refuses one field at a time, each as some hosted API words it."""
    if "seed" in body:
        return Plain(400, [{"error": {"message": 'Unknown name "seed": Cannot find field.'}}])
    if "stream_options" in body:
        return Plain(422, {"detail": [{"type": "extra_forbidden", "loc": ["stream_options"]}]})
    if "max_tokens" in body:
        return refuses(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if "stop" in body:
        return refuses(400, "Not supported with this model.", param="stop")
    if "schema" in body["response_format"]:
        return refuses(400, "Unknown parameter: 'response_format.schema'.")
    return says("{} END {}")


def test_refused_fields_that_we_can_do_without_are_learnt(upstream):
    upstream.script(fussy)
    pipeline = remote_pipeline(upstream)
    for requests in (6, 7):
        chunks = reply_of(pipeline, {"json_format": {}}, max_tokens=9, stop=[" END"])
        assert (text_of(chunks), len(upstream.requests)) == ("{}", requests)
    assert upstream.requests[-1] == {
        "model": MODEL,
        "messages": MESSAGES,
        "stream": True,
        "max_completion_tokens": 9,
        "response_format": {"type": "json_object"},
    }


def test_a_refusal_that_only_quotes_the_request_teaches_nothing(upstream):
    upstream.script(lambda body: refuses(400, f"Bad role in {json.dumps(body)}"))
    pipeline = remote_pipeline(upstream)
    with pytest.raises(UpstreamRejected, match="Bad role"):
        reply_of(pipeline)
    upstream.script(calls("look_up"))
    reply_of(pipeline, {"tools": TOOLS})
    assert {"seed", "stream_options"} <= upstream.requests[0].keys()


def test_with_a_context_a_caller_that_can_shorten_its_prompt_is_told_to(upstream):
    upstream.script(says("Hi."))
    pipeline = remote_pipeline(upstream, context=400)
    long = {"messages": [{"role": "user", "content": "word " * 200}]}
    with pytest.raises(ContextTooLong):
        reply_of(pipeline, long, leave_room=True)
    assert not upstream.requests
    assert text_of(reply_of(pipeline, long)) == "Hi."
    assert text_of(reply_of(pipeline, long, leave_room=True, max_tokens=10)) == "Hi."


def test_one_connection_serves_request_after_request(server, upstream):
    upstream.script(says("Hi."))
    post(server)
    before = len(upstream.connections)
    assert [post(server).status_code for _ in range(3)] == [200] * 3
    assert len(upstream.connections) == before


def test_a_messages_name_is_sent_unless_the_upstream_refuses_it(upstream):
    def without_names(body):
        if "seed" in body:
            return refuses(400, 'Unknown name "seed": Cannot find field.')
        is_named = "name" in body["messages"][0]
        return refuses(422, "messages.0.user.name is not permitted") if is_named else says("Hi")

    upstream.script(without_names)
    named = [MESSAGES[0] | {"name": "ann"}]
    assert text_of(reply_of(remote_pipeline(upstream), {"messages": named})) == "Hi"
    assert [body["messages"] for body in upstream.requests] == [named, named, MESSAGES]
