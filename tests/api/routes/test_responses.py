import base64
import json
import random

import pydantic
import pytest

from omni_ray.errors import ContextTooLong, InvalidRequest, StageFailed
from tests.api.routes.protocols import (
    CALL,
    HI,
    MULTIMODAL,
    PROMPT_TOKENS,
    SCHEMA,
    Teller,
    response_events,
    response_of,
)
from tests.snippets import run_snippet
from tests.support import LLM, error_of, inline, sound_file, tone

TOOL = {"type": "function", "name": "look_up", "parameters": SCHEMA, "strict": True}
OTHER = {"type": "function", "name": "cancel", "parameters": None, "strict": None}
ONLY_TOOL = {"type": "allowed_tools", "mode": "required", "tools": [TOOL]}
JSON = {"format": {"type": "json_schema", "name": "order", "schema": SCHEMA, "strict": True}}
OPENING = ["created", "in_progress"]
TEXT_START = ["output_item.added", "content_part.added"]
TEXT_END = ["output_text.done", "content_part.done", "output_item.done"]
ARGUMENTS = ["function_call_arguments.delta", "function_call_arguments.done"]
CLIP = sound_file(tone(0.5), 16_000)


def post(server, **body):
    return server.http.post("/v1/responses", json={"input": "Hi", **body})


def kinds(events):
    return [event.type.removeprefix("response.") for event in events]


def without_ids(response):
    ids = {"__all__": {"id", "call_id"}}
    times = dict.fromkeys(("created_at", "completed_at"), True)
    return response.model_dump(exclude={"id": True, "output": ids, **times})


def user(*parts):
    return {"input": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize("seed", range(16))
def test_a_stream_is_complete_and_in_order_and_equals_the_whole(told, teller, seed):
    rng = random.Random(seed)
    texts = rng.choices(["", "a", " é\u2028", "\n\ndata: x"], k=rng.randrange(4))
    calls = [CALL] * rng.randrange(3)
    reason = "tool_calls" if calls else rng.choice(["stop", "length"])
    teller.tell(*texts, tool_calls=calls or None, finish_reason=reason)
    events = response_events(post(told, tools=[TOOL], stream=True))
    deltas = list(filter(None, texts)) or ([] if calls else [""])
    status = "incomplete" if reason == "length" else "completed"
    assert kinds(events) == [
        *OPENING,
        *(TEXT_START + ["output_text.delta"] * len(deltas) + TEXT_END if deltas else []),
        *["output_item.added", *ARGUMENTS, "output_item.done"] * len(calls),
        status,
    ]
    final = events[-1].response
    assert [(e.response.id, e.response.output) for e in events[:2]] == [(final.id, [])] * 2
    for index, item in enumerate(final.output):
        added, *middle, done = (e for e in events[2:-1] if e.output_index == index)
        assert (added.item.id, added.item.status, done.item) == (item.id, "in_progress", item)
        assert {event.item_id for event in middle} == {item.id}
        streamed = "".join(event.delta for event in middle if event.type.endswith("delta"))
        assert streamed == (item.content[0].text if item.type == "message" else CALL["arguments"])
    assert (final.output_text, final.status) == ("".join(texts), status)
    assert bool(final.incomplete_details) == (reason == "length")
    assert (final.usage.input_tokens, final.usage.output_tokens) == (PROMPT_TOKENS, len(texts))
    assert without_ids(response_of(post(told, tools=[TOOL]))) == without_ids(final)


def test_a_failure_ends_a_stream_with_what_was_said(told, teller):
    teller.tell("Hel", error=StageFailed("out of memory"))
    *before, error, failed = response_events(post(told, stream=True))
    assert kinds(before) == [*OPENING, *TEXT_START, "output_text.delta"]
    assert (error.type, error.code, failed.type) == ("error", "server_error", "response.failed")
    response = failed.response
    assert (response.status, response.error.message) == ("failed", error.message)
    assert (response.output_text, response.output[0].status) == ("Hel", "incomplete")
    assert post(told).status_code == 500


def test_the_sdk_creates_streams_and_parses(told, teller):
    class Order(pydantic.BaseModel):
        number: int

    responses, asked = told.openai.responses, {"model": "gpt-5", "input": "Hi"}
    assert responses.create(**asked).output_text == "Hello there."
    teller.tell('{"number"', ": 52}")
    assert responses.parse(**asked, text_format=Order).output_parsed == Order(number=52)
    assert teller.conversation["json_format"]["schema"]["required"] == ["number"]
    with responses.stream(**asked, text_format=Order) as stream:
        assert stream.get_final_response().output_parsed == Order(number=52)


def test_replayed_output_items_become_the_turns_of_a_chat(told, teller):
    teller.tell("One moment.", tool_calls=[CALL, CALL])
    said, *calls = output = response_of(post(told, tools=[TOOL])).output
    thought = {
        "type": "reasoning",
        "id": "rs",
        "content": [{"type": "reasoning_text", "text": "x"}],
    }
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": result}
        for call, result in zip(
            calls, ["Sent.", [{"type": "input_text", "text": "Lost."}]], strict=True
        )
    ]
    items = [{"role": "developer", "content": "Be kind."}, *HI, thought]
    items += [*(item.to_dict() for item in output), *results]
    response_of(post(told, instructions="Be brief.", input=items, tools=[TOOL]))
    function = {"name": "look_up", "arguments": {"number": 52}}
    plain = [{"id": call.call_id, "type": "function", "function": function} for call in calls]
    assert teller.conversation["messages"] == [
        {"role": "system", "content": "Be brief.\nBe kind."},
        *HI,
        {"role": "assistant", "content": said.content[0].text, "tool_calls": plain},
        {"role": "tool", "content": "Sent.", "tool_call_id": calls[0].call_id},
        {"role": "tool", "content": "Lost.", "tool_call_id": calls[1].call_id},
    ]


@pytest.mark.parametrize(
    ("choice", "offered", "must_call"),
    [
        ("auto", ["cancel", "look_up"], False),
        ("required", ["cancel", "look_up"], True),
        ("none", [], None),
        ({"type": "function", "name": "look_up"}, ["cancel", "look_up"], "look_up"),
        (ONLY_TOOL, ["look_up"], True),
    ],
)
def test_tool_choice(told, teller, choice, offered, must_call):
    response_of(post(told, tools=[OTHER, TOOL], tool_choice=choice))
    names = [tool["function"]["name"] for tool in teller.conversation.get("tools", ())]
    assert (names, teller.conversation.get("must_call")) == (offered, must_call)


def test_settings_reach_the_thinker_and_come_back(told, teller):
    teller.tell(tool_calls=[CALL, CALL])
    echoed = {"temperature": 0.5, "top_p": 0.25, "max_output_tokens": 9, "metadata": {"a": "b"}}
    echoed |= {"parallel_tool_calls": False, "service_tier": "flex", "instructions": "Be brief."}
    response = response_of(post(told, **echoed, tools=[TOOL], text=JSON, seed=3, stop="."))
    assert response.to_dict().items() >= echoed.items()
    assert (len(response.output), response.text.format.schema_) == (1, SCHEMA)
    options = teller.options
    assert dict(options.sampling) == {"temperature": 0.5, "top_p": 0.25}
    assert (options.max_tokens, options.stop, teller.request["seed"]) == (9, (".",), 3)
    assert options.conversation["json_format"] == {
        "name": "order",
        "schema": SCHEMA,
        "strict": True,
    }
    assert options.conversation["tools"][0]["function"]["strict"]
    response_of(post(told, text={"format": {"type": "json_object"}}))
    assert teller.conversation["json_format"] == {}


def test_what_agents_sends_by_default_is_accepted(told):
    defaults = {"reasoning": {"effort": "low"}, "text": {"verbosity": "low"}, "include": []}
    idle = {"store": True, "background": False, "previous_response_id": None, "truncation": "auto"}
    assert response_of(post(told, model="gpt-5.6-luna", tools=[], **defaults, **idle)).output_text


def test_audio_in_either_spelling_keeps_its_place():
    url = f"data:audio/wav;base64,{base64.b64encode(CLIP).decode()}"
    parts = [inline(CLIP), {"type": "input_text", "text": "and"}]
    with (teller := Teller()).serving(MULTIMODAL) as server:
        response_of(post(server, **user(*parts, {"type": "input_audio", "audio_url": url})))
    content = teller.conversation["messages"][0]["content"]
    assert [part["type"] for part in content] == ["audio", "text", "audio"]
    assert [len(each["audio"]) for each in teller.media] == [8000, 8000]


def test_an_infinite_number_in_a_schema_leaves_the_reply_valid_json(told):
    body = json.dumps({"input": "Hi", "tools": [TOOL | {"parameters": {"maximum": 1}}]})
    body = body.replace("1}", "1e999}")
    assert response_of(told.http.post("/v1/responses", content=body)).tools
    assert response_events(told.http.post("/v1/responses", content=body[:-1] + ',"stream":true}'))


@pytest.mark.parametrize(
    ("body", "param", "words"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stateless"),
        ({"conversation": {"id": "conv_1"}}, "conversation", "stateless"),
        ({"background": True}, "background", "stateless"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt", "stateless"),
        ({"context_management": [{"type": "compaction"}]}, "context_management", "stateless"),
        ({"moderation": {"model": "m"}}, "moderation", "no moderation"),
        ({"prompt_cache_options": {"prewarm": True}}, "prompt_cache_options.prewarm", "reply"),
        ({"max_tokens": 5}, "max_tokens", "max_output_tokens"),
        ({"input": [*HI, {"id": "msg_1"}]}, "input[1].type", "stateless"),
        ({"input": [{"type": "item_reference", "id": "m"}]}, "input[0].type", "stateless"),
        ({"input": [{"type": "computer_call_output", "output": {}}]}, "input[0].type", "hosted"),
        ({"tools": [TOOL, {"type": "web_search"}]}, "tools[1].type", "hosted"),
        ({"tools": [TOOL | {"async": True}]}, "tools[0].async", "ends"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice", "hosted"),
        ({"tool_choice": {"type": "function"}}, "tool_choice.name", "required"),
        ({"tools": [OTHER], "tool_choice": ONLY_TOOL}, "tool_choice", "not in tools"),
        (user({"type": "input_file", "file_id": "f"}), "input[0].content[0].type", "takes"),
        (user({"type": "input_image", "file_id": "f"}), "input[0].content[0].file_id", "files"),
        (user({"type": "input_image", "image_url": "data:,"}), "input[0].content[0]", "no image"),
        (user({"type": "input_text"}), "input[0].content[0].text", "required"),
        (user(inline(CLIP), inline(b"junk")), "input[0].content[1]", "input[0]"),
        (
            user(inline(CLIP) | {"format": {"type": "audio/pcm", "sample_rate": 8000}}),
            "input[0].content[0].format.sample_rate",
            "PCM",
        ),
        ({"input": [{"content": "Hi"}]}, "input[0].role", "required"),
        ({"input": [{"role": "user"}]}, "input[0].content", "required"),
        (
            {"input": [{"type": "function_call_output", "call_id": "c", "output": ""}]},
            "input[0].call_id",
            "stateless",
        ),
        ({"input": []}, "input", "empty"),
        ({"max_output_tokens": 0}, "max_output_tokens", "greater"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "needs"),
    ],
)
def test_a_refusal_names_its_field_and_says_why(told, body, param, words):
    reply = post(told, stream=True, **body)
    assert error_of(reply) == (400, param)
    assert words in reply.json()["error"]["message"]


def test_limits_name_the_clients_field(told):
    assert error_of(post(told, input="a" * 2001)) == (413, "input")
    assert error_of(post(told, input="a" * 900, instructions="a" * 1200)) == (413, "instructions")
    assert error_of(post(told, **user(*[inline(CLIP)] * 3))) == (413, "input")


@pytest.mark.parametrize(
    ("kind", "theirs", "ours"),
    [
        (ContextTooLong, "messages", "instructions"),
        (InvalidRequest, "messages", "input"),
        (InvalidRequest, "response_format", "text.format"),
        (InvalidRequest, "tools[0].function.parameters", "tools[1].parameters"),
    ],
)
def test_a_thinkers_refusal_names_the_clients_field(told, teller, kind, theirs, ours):
    teller.tell(error=kind("no", theirs))
    body = {"instructions": "Be brief.", "tools": [OTHER, TOOL], "tool_choice": ONLY_TOOL}
    assert error_of(post(told, stream=True, **body)) == (400, ours)


def test_a_real_model_answers_as_in_a_chat_with_logprobs(api):
    system = [{"role": "system", "content": "Be brief."}]
    chat = api.ask("Hi", history=system, max_tokens=4, logprobs=True, top_logprobs=2)
    body = {"instructions": "Be brief.", "temperature": 0, "max_output_tokens": 4}
    body |= {"include": ["message.output_text.logprobs"], "top_logprobs": 2}
    *events, last = response_events(post(api, stream=True, **body))
    response, (choice,) = last.response, chat.choices
    assert (response.model, response.output_text) == (LLM, choice.message.content)
    assert (response.status, response.usage.total_tokens) == ("incomplete", chat.usage.total_tokens)
    tokens = [(it.token, len(it.top_logprobs)) for it in choice.logprobs.content]
    streamed = [it for event in events if event.type.endswith("delta") for it in event.logprobs]
    for logprobs in (streamed, response.output[0].content[0].logprobs):
        assert [(it.token, len(it.top_logprobs)) for it in logprobs] == tokens


def test_a_real_models_refusal_of_a_schema_names_the_clients_field(api):
    reply = post(api, text={"format": JSON["format"] | {"schema": {"not": {"type": "null"}}}})
    assert error_of(reply) == (400, "text.format.schema")
    assert reply.json()["error"]["message"].startswith("text.format.schema cannot be enforced")


@pytest.mark.extended
def test_the_docs_example_calls_a_function_and_answers(api, capsys):
    run_snippet("openai", api.url, "responses")
    arguments, answer = capsys.readouterr().out.split("\n", 1)
    assert json.loads(arguments) == {"number": 52} and answer
