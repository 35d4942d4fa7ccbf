"""Checks of JSON, tool calls and log probabilities, which every engine must pass."""

import json

import jsonschema
import numpy as np

from omni_ray.messages import ChatOptions, SamplingOptions
from omni_ray.models.minicpm_o.prompts import DUPLEX_ONLY
from omni_ray.pipeline import Job, Pipeline
from tests.scripted import Mortal, collect

ORDER = {
    "type": "object",
    "properties": {
        "order_id": {"type": "string", "pattern": "^[A-C][0-9]{3}$"},
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}, "maxItems": 2},
    },
    "required": ["order_id", "items"],
    "additionalProperties": False,
    "$defs": {"item": {"anyOf": [{"enum": ["café", "tea"]}, {"type": "boolean"}]}},
}
TOOLS = [
    {"type": "function", "function": {"name": "look_up", "parameters": ORDER, "strict": True}},
    {"type": "function", "function": {"name": "hang_up"}},
]
SCHEMAS = {"look_up": ORDER, "hang_up": {"const": {}}}
QUESTION = "Where is my order B123?"


def in_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "order", "schema": schema}}


def check_constraints(server, seeds):
    options = {"n": seeds, "seed": 0, "temperature": 1, "max_tokens": 120}
    for choice in server.ask(QUESTION, response_format=in_schema(ORDER), **options).choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), ORDER)
    short = options | {"max_tokens": 16, "response_format": {"type": "json_object"}}
    for choice in server.ask(QUESTION, **short).choices:
        assert isinstance(json.loads(choice.message.content), dict)
    for chosen, names in (("required", SCHEMAS), (TOOLS[0], ["look_up"])):
        tools = {"tools": TOOLS, "tool_choice": chosen, "parallel_tool_calls": False}
        for choice in server.ask(QUESTION, **tools, **options).choices:
            assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
            (call,) = choice.message.tool_calls
            assert call.function.name in names
            jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])


def check_logprobs_and_length(server):
    """The scores are the model's own, whatever the sampling does to them."""

    def first(**options):
        completion = server.ask("Hello", max_tokens=1, logprobs=True, top_logprobs=5, **options)
        return completion.choices[0].logprobs.content[0]

    greedy, forced = first(), first(temperature=2, logit_bias={"20": 100})
    top = [each.logprob for each in greedy.top_logprobs]
    np.testing.assert_allclose([each.logprob for each in forced.top_logprobs], top, atol=1e-3)
    # MiniCPM-o's random weights favour tokens that its chat bans.
    best = next(each for each in greedy.top_logprobs if each.token not in DUPLEX_ONLY)
    assert forced.logprob < greedy.logprob == best.logprob and np.exp(top).sum() < 1.0001
    for extra in ({"ignore_eos": True}, {"min_tokens": 20}):
        assert server.ask("Hi", max_tokens=20, extra_body=extra).usage.completion_tokens == 20


async def check_resuming(pipeline):
    """Returns the JSON reply's chunks, without crashes and with them."""
    conversation = {"messages": [{"role": "user", "content": QUESTION}]}
    options = ChatOptions(
        conversation=conversation | {"json_format": {"schema": ORDER}},
        sampling=SamplingOptions(temperature=1.0),
        logprobs=1,
    )
    mortal = Mortal(pipeline.stages["thinker"], [2, 2])
    pipelines = pipeline, Pipeline(pipeline.specs, {**pipeline.stages, "thinker": mortal})
    replies = [await collect(each.chat(Job(seed=1), options)) for each in pipelines]
    assert not mortal.lifetimes
    for chunks in replies:
        text = "".join(chunk.text for chunk in chunks)
        jsonschema.validate(json.loads(text), ORDER)
        assert b"".join(it.token for chunk in chunks for it in chunk.logprobs) == text.encode()
    return replies
