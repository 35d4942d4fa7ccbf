"""JSON and tool calls, through the API, on the smallest real LLM and on random weights."""

import json

import openai
import pytest

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from tests.structured import (
    QUESTION,
    TOOLS,
    check_constraints,
    check_logprobs_and_length,
    check_resuming,
    in_schema,
)
from tests.support import serving
from tests.tiny.requests import OPTIONS


@pytest.fixture
def on_torch(tiny_omni):
    return load_pipeline(Args(omni={"model": str(tiny_omni.folder), **OPTIONS}))


@pytest.mark.parametrize("engine", ["pipeline", "on_torch", "mini"])
async def test_every_seed_is_valid_on_every_engine(request, engine, tiny_omni):
    pipeline = request.getfixturevalue(engine)
    with serving(pipeline) as server:
        check_constraints(server, seeds=4)
        check_logprobs_and_length(server)
    whole, resumed = (
        ["".join(c.text for c in chunks)] for chunks in await check_resuming(pipeline)
    )
    assert whole == resumed


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        ({"not": {"type": "string"}}, "not"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "string", "format": "zip"}, "format"),
        ({"type": "string", "pattern": "(?=a)"}, "pattern"),
        ({"oneOf": [{"type": "string"}, {"type": "string", "maxLength": 3}]}, "oneOf"),
        ({"$ref": "#/nowhere"}, r"\$ref"),
        ({"$ref": "other.json"}, r"\$ref"),
    ],
)
def test_a_schema_that_cannot_be_enforced_names_its_keyword(api, schema, keyword):
    # llguidance's own option for ignoring a keyword is not the request's to set.
    schema = {"properties": {"a": schema}, "required": ["a"], "x-guidance": {"lenient": True}}
    function = {"name": "f", "parameters": schema, "strict": True}
    for param, options in {
        "response_format.json_schema.schema": {"response_format": in_schema(schema)},
        "tools[0].function.parameters": {"tools": [{"function": function}]},
    }.items():
        with pytest.raises(openai.BadRequestError, match=f"enforced: .*{keyword}") as caught:
            api.ask(QUESTION, stream=True, **options)
        assert caught.value.param == param


def test_a_tool_that_is_not_strict_loses_only_what_cannot_be_enforced(api):
    code = {"type": "string", "pattern": "(?=a)", "maxLength": 3}
    tool = {"function": {"name": "f", "parameters": {"properties": {"a": code}, "required": ["a"]}}}
    (choice,) = api.ask("Hi", tools=[tool], tool_choice=tool).choices
    assert list(json.loads(choice.message.tool_calls[0].function.arguments)) == ["a"]


@pytest.mark.parametrize("choice", ["auto", "none"])
def test_a_tools_result_gets_an_answer(api, choice):
    call = {"id": "1", "function": {"name": "look_up", "arguments": '{"order_id": "B123"}'}}
    messages = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "It arrives on Friday."},
    ]
    options = {"tools": TOOLS[1:], "tool_choice": choice, "n": 4, "seed": 10, "max_tokens": 24}
    for each in api.openai.chat.completions.create(model="", messages=messages, **options).choices:
        assert each.message.content or (choice == "auto" and each.message.tool_calls)
