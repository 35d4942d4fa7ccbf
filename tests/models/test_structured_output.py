"""JSON and tool calls, through the API, on the smallest real LLM and on random weights."""

import json

import openai
import pytest

from omni_ray.config import Args
from omni_ray.in_process import load_pipeline
from tests.structured import (
    QUESTION,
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


def test_a_tool_that_is_not_strict_is_never_refused(api):
    parameters = {"properties": {"a": {"type": "string", "pattern": "(?=a)"}}, "required": ["a"]}
    tool = {"function": {"name": "f", "parameters": parameters}}
    (choice,) = api.ask("Hi", tools=[tool], tool_choice=tool, max_tokens=60).choices
    assert isinstance(json.loads(choice.message.tool_calls[0].function.arguments), dict)
