"""What comes back from the upstream, in each dialect."""

import asyncio
import json
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omni_ray.models.remote_llm.events import ToolCallDelta
from omni_ray.models.remote_llm.tool_calls import CallAssembler
from tests.api.realtime.caller import calling
from tests.models.remote_llm.asking import (
    KEY,
    TOOLS,
    chat,
    failure_of,
    post,
    remote_pipeline,
    reply_of,
    text_of,
)
from tests.scripted import collect
from tests.support import until
from tests.upstream import CUT, DONE, HANG, Plain, calls, delta, ending, pieces, refuses, says

CALL = '{"name": "look_up", "arguments": {"order": "A1"}}'
TEXT_ONLY = {"output_modalities": ["text"]}


def spelt(text):
    """An event for each character, with its log probability."""
    return [
        delta(content=it, logprobs={"content": [{"token": it, "logprob": -1.0}]}) for it in text
    ]


def called(completion):
    made = completion.choices[0].message.tool_calls or ()
    return [(call.function.name, json.loads(call.function.arguments)) for call in made]


def test_text_streams_before_the_reply_ends_and_usage_follows(server, upstream):
    upstream.script([*pieces("Hello"), gate := threading.Event(), *says(" there.")])
    stream = server.ask("Hi", stream=True, stream_options={"include_usage": True})
    assert next(filter(None, (it.choices[0].delta.content for it in stream))) == "Hello"
    gate.set()
    *rest, last = stream
    assert "".join(it.choices[0].delta.content or "" for it in rest) == " there."
    assert rest[-1].choices[0].finish_reason == "stop"
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (11, 7)


WHOLE = {"choices": [{"message": {"content": "Hi é."}, "finish_reason": "stop"}]}
RAW = f"data:{json.dumps(delta(content='Hi é.'), ensure_ascii=False)}\r\n\r\n".encode()
PARTS = [{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": "Hi é."}]


@pytest.mark.parametrize(
    "answer",
    [
        [*pieces("Hi é."), DONE],
        [*pieces("Hi é."), delta("eos")],
        [*pieces("Hi é."), delta("stop"), CUT],
        [*pieces("Hi é."), delta("stop"), HANG],
        [{"choices": []}, b": keep-alive\n\n", b"event: ping\ndata: 1\n\n", *says("Hi é.")],
        [*(bytes([byte]) for byte in RAW), DONE],
        Plain(200, WHOLE),
        [delta(refusal="Hi é."), *ending()],
        [delta(reasoning_content="Hm."), *says("\n\nHi é.")],
        [delta(reasoning="Hm.", content=""), *says("Hi é.")],
        [delta(content=PARTS), *ending()],
        [*spelt("<think>Hm.</think>\n\nHi é."), *ending()],
    ],
)
def test_every_dialect_gives_the_same_text_and_no_reasoning(server, upstream, answer):
    upstream.script(answer)
    choice = server.ask("Hi").choices[0]
    assert (choice.message.content, choice.finish_reason) == ("Hi é.", "stop")


def test_a_think_block_that_the_prompt_opened(upstream):
    upstream.script(says("Hm, so.</think> Hi."))
    assert text_of(reply_of(remote_pipeline(upstream, reasoning_end="</think>"))) == "Hi."


async def test_hidden_tokens_are_progress(upstream, monkeypatch):
    monkeypatch.setattr("omni_ray.models.remote_llm.thinker.PROGRESS_SECONDS", 0)
    upstream.script([delta(reasoning="Hm."), gate := threading.Event(), *says("Hi.")])
    chunks = chat(remote_pipeline(upstream))
    assert (await anext(chunks)).text == ""
    gate.set()
    assert text_of(await collect(chunks)) == "Hi."


def test_without_usage_the_deltas_are_counted(server, upstream):
    upstream.script([*pieces("One two three"), delta("length"), DONE])
    reply = server.ask("Hi")
    assert reply.choices[0].finish_reason == "length"
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (0, 3)


def test_a_stop_string_that_the_upstream_ignores_ends_its_request(server, upstream):
    upstream.script([*pieces("One two three"), HANG])
    assert server.ask("Hi", stop="o th").choices[0].message.content == "One tw"
    until(lambda: not upstream.hanging)


def test_log_probabilities_are_those_of_the_visible_text(server, upstream):
    top = [{"token": "é", "bytes": [195, 169], "logprob": -0.5}, {"token": "b", "logprob": None}]
    last = delta(content="é", logprobs={"content": [top[0] | {"top_logprobs": top * 2}]})
    hidden = delta(reasoning="Hm", logprobs={"content": [{"token": "Hm", "logprob": -1}]})
    upstream.script([hidden, *spelt(f"<think>Hm</think>Hi {KEY} s"), last, *ending()])
    choice = server.ask("Hi", logprobs=True, top_logprobs=2).choices[0]
    assert choice.message.content == "Hi [redacted] sé"
    assert "".join(each.token for each in choice.logprobs.content) == "Hi  sé"
    likeliest = choice.logprobs.content[-1].top_logprobs
    assert [(each.bytes, each.logprob) for each in likeliest] == [([195, 169], -0.5), ([98], -9999)]


def whole_call(name="look_up", arguments='{"order": "A1"}'):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    "answer",
    [
        calls("look_up", order="A1"),
        [whole_call(), *ending("stop")],
        [whole_call(arguments={"order": "A1"}), *says("It was found.")],
        [whole_call(), whole_call("cancel", '{"ord'), *ending("length")],
        [*spelt(f"<tool_call>\n{CALL}\n</tool_call>"), *ending()],
        says(CALL),
    ],
)
def test_a_call_is_never_text(server, upstream, answer):
    upstream.script(answer)
    reply = server.ask("Hi", tools=TOOLS)
    assert called(reply) == [("look_up", {"order": "A1"})]
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (
        None,
        "tool_calls",
    )


@pytest.mark.parametrize(("choice", "text"), [("auto", "It was found."), ("required", None)])
def test_no_text_comes_before_a_call_that_is_required(server, upstream, choice, text):
    upstream.script([*pieces("It was found."), whole_call(arguments=""), *ending()])
    reply = server.ask("Hi", tools=TOOLS, tool_choice=choice)
    assert (reply.choices[0].message.content, called(reply)) == (text, [("look_up", {})])


@pytest.mark.parametrize(
    ("answer", "fields"),
    [
        (says("It was found."), {"tools": TOOLS, "tool_choice": "required"}),
        (calls("cancel"), {"tools": TOOLS, "tool_choice": TOOLS[0]}),
        (calls("refund"), {"tools": TOOLS}),
        ([whole_call(arguments='{"order": '), *ending()], {"tools": TOOLS}),
        ([whole_call()] * 200, {"tools": TOOLS}),
        (says("Certainly!"), {"response_format": {"type": "json_object"}}),
    ],
)
def test_a_reply_of_the_wrong_kind_is_an_error(server, upstream, answer, fields):
    upstream.script(answer)
    assert failure_of(post(server, **fields)) == (502, "upstream_bad_reply")


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"), st.dictionaries(st.text("k{}"), st.text('v{}"'), min_size=1)
        ),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from(["rising", "zero", "none"]),
    st.sampled_from(["first", "each", "never"]),
    st.booleans(),
    st.integers(1, 40),
)
def test_calls_are_joined_however_they_are_cut(made, indexes, ids, repeats_name, size):
    assembler = CallAssembler()
    for number, (name, arguments) in enumerate(made):
        text = json.dumps(arguments)
        for start in range(0, len(text), size):
            function = {"arguments": text[start : start + size]}
            fields = {"index": {"rising": number, "zero": 0, "none": None}[indexes]}
            if repeats_name or not start:
                function["name"] = name
            if ids == "each" or (ids == "first" and not start):
                fields["id"] = f"call_{number}"
            assembler.add(ToolCallDelta(**fields, function=function))
    assert [(call.name, json.loads(call.arguments)) for call in assembler.calls] == made


def test_calls_may_interleave_or_come_again_in_full(server, upstream):
    def part(index, arguments, **name):
        function = {"arguments": arguments, **name}
        return delta(tool_calls=[{"index": index, "id": f"c{index}", "function": function}])

    first, second = part(0, '{"order"', name="look_up"), part(1, "{", name="cancel")
    again = part(0, '{"order": "A1"}', name="look_up")
    upstream.script([first, second, part(0, ': "A1"}'), part(1, "}"), again, *ending()])
    assert called(server.ask("Hi", tools=TOOLS)) == [("look_up", {"order": "A1"}), ("cancel", {})]


@pytest.mark.parametrize("answer", [HANG, [HANG], [*pieces("Once upon"), HANG]])
def test_cancelling_a_realtime_response_closes_the_upstream_request(server, upstream, answer):
    upstream.script(answer)
    with calling(server) as caller:
        caller.ask("Tell a story.", **TEXT_ONLY)
        until(lambda: upstream.hanging)
        caller.sdk.response.cancel()
        assert caller.reply().ending == ("cancelled", "client_cancelled")
        until(lambda: not upstream.hanging)


async def test_a_client_that_leaves_closes_the_upstream_request(upstream):
    upstream.script([*pieces("Once upon"), HANG])
    chunks = chat(remote_pipeline(upstream))
    await anext(chunks)
    await asyncio.to_thread(until, lambda: upstream.hanging)
    await chunks.aclose()
    await asyncio.to_thread(until, lambda: not upstream.hanging)


def test_realtime_evicts_turns_until_the_upstream_accepts(server, upstream):
    too_long = refuses(400, "request (900 tokens) exceeds the available context size")
    upstream.script(lambda body: too_long if len(body["messages"]) > 4 else says("Yes."))
    with calling(server) as caller:
        for question in ("One?", "Two?", "Three?"):
            caller.ask(question, **TEXT_ONLY)
            reply = caller.reply()
            assert (reply.text, reply.done["status"]) == ("Yes.", "completed")
    assert [len(body["messages"]) for body in upstream.requests] == [2, 4, 6, 2]
    assert (reply.done["usage"]["input_tokens"], reply.done["usage"]["output_tokens"]) == (11, 7)


def test_a_call_that_cannot_be_read_is_an_error_and_not_silence(server, upstream):
    upstream.script(says('<function=look_up>{"order": "A1"}</function>'))
    body = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS}
    response = server.http.post("/v1/chat/completions", json=body)
    assert response.json()["error"]["code"] == "upstream_bad_reply"


@pytest.mark.parametrize(
    "reasoning",
    ["<thinking>a</thinking>", "<|channel|>analysis<|message|>a<|channel|>final<|message|>"],
)
def test_hosted_models_think_blocks_are_hidden(server, upstream, reasoning):
    upstream.script(says(f"{reasoning}Hello"))
    assert server.ask("Hi").choices[0].message.content == "Hello"


def test_each_call_is_followed_by_its_result_though_the_caller_cuts_in(server, upstream):
    upstream.script(calls("look_up", order="A1"), says("Wait."), says("It has shipped."))
    with calling(server) as call:
        call.update(tools=[{"type": "function", **TOOLS[0]["function"]}], instructions="")
        call.ask("Where is A1?")
        (item,) = call.reply().done["output"]
        call.ask("Hello?")
        call.reply()
        result = {"type": "function_call_output", "call_id": item["call_id"], "output": "Shipped"}
        call.sdk.conversation.item.create(item=result)
        call.sdk.response.create()
        call.reply()
    waiting, answered = (request["messages"] for request in upstream.requests[1:])
    assert [message["role"] for message in waiting] == ["user", "assistant", "tool", "user"]
    assert [message["role"] for message in answered] == ["user", "assistant", "tool"]
    assert answered[1]["tool_calls"][0]["id"] == answered[2]["tool_call_id"]
    assert answered[2]["content"] == "Shipped"
