import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.pipeline import Job, Pipeline
from tests.api.realtime.caller import calling
from tests.scripted import Mortal, collect
from tests.support import LLM, error_of, linked_copy, serving

TEMPLATE = """\
{% if messages[0].role == 'assistant' %}{{ raise_exception('a user must begin') }}{% endif %}
{% if tools %}<|im_start|>system
Call one of these tools: {{ tools | tojson }}<|im_end|>
<|im_start|>user
What is the weather in Rome?<|im_end|>
<|im_start|>assistant
<tool_call>
{"name": "weather", "arguments": {"city": "Rome"}}
</tool_call><|im_end|>
{% endif %}
{% for m in messages %}<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}
{{ m.content }}{% for c in m.tool_calls %}I look up {{ c.function.arguments.city }}.{% endfor %}
<|im_end|>
{% endfor %}<|im_start|>assistant
"""
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Paris"], "default": None}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]
QUESTION = "What is the weather in Paris?"


@pytest.fixture(scope="module")
def with_tools(tmp_path_factory):
    """Real weights. The template's example is enough for them to write a call."""
    (file := tmp_path_factory.mktemp("tools") / "tools.jinja").write_text(TEMPLATE)
    return load_pipeline(
        Args(llm={"model": LLM, "chat_template": str(file), "precision": "float32"})
    )


@pytest.fixture(scope="module")
def server(with_tools):
    with serving(with_tools) as server:
        yield server


@pytest.mark.parametrize("choice", ["auto", "required", TOOLS[0]])
def test_a_tool_call_and_its_result(server, choice):
    (answer,) = server.ask(QUESTION, tools=TOOLS, tool_choice=choice, max_tokens=40).choices
    (call,) = answer.message.tool_calls
    assert (answer.finish_reason, answer.message.content) == ("tool_calls", None)
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "weather",
        {"city": "Paris"},
    )
    history = [
        answer.message.model_dump() | {"role": "assistant"},
        {"role": "tool", "tool_call_id": call.id, "content": "It is 23 degrees in Paris."},
    ]
    history.insert(0, {"role": "user", "content": QUESTION})
    reply = server.ask("How many degrees is it?", history=history, tools=TOOLS, tool_choice="none")
    assert "23" in reply.choices[0].message.content


def test_a_function_call_on_the_realtime_socket(server):
    with calling(server) as call:
        call.update(tools=[{"type": "function", **TOOLS[0]["function"]}], instructions="")
        call.ask(QUESTION, tool_choice={"type": "function", "name": "weather"})
        (item,) = call.reply().done["output"]
        assert item["name"] == "weather" and isinstance(json.loads(item["arguments"]), dict)
        output = {
            "type": "function_call_output",
            "call_id": item["call_id"],
            "output": "rain " * 99,
        }
        call.sdk.conversation.item.create(item=output)
        call.sdk.response.create(response={"tool_choice": "none", "max_output_tokens": 1})
        assert call.reply().done["usage"]["input_tokens"] > 99


def test_a_streamed_tool_call_shows_no_markup(server):
    messages = [{"role": "user", "content": QUESTION}]
    options = {"model": "", "messages": messages, "tools": TOOLS, "temperature": 0}
    with server.openai.chat.completions.stream(**options) as stream:
        message = stream.get_final_completion().choices[0].message
    assert not message.content
    assert json.loads(message.tool_calls[0].function.arguments) == {"city": "Paris"}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "messages"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "tool_choice"),
        ({"tool_choice": "required"}, "tool_choice"),
    ],
)
def test_what_the_template_or_the_tools_rule_out(server, body, param):
    body = {"messages": [{"role": "user", "content": "Hi"}], **body}
    assert error_of(server.http.post("/v1/chat/completions", json=body)) == (400, param)


async def test_a_reply_resumes_with_its_held_text(with_tools):
    conversation = json.dumps({"messages": [{"role": "user", "content": "Tell me a story."}]})
    options = {"conversation": conversation, "max_tokens": 30, "stop": [" the end", "e zz"]}
    mortal = Mortal(with_tools.stages["thinker"], [2, 3])
    replies = [
        "".join(chunk.text for chunk in await collect(pipeline.chat(Job(seed=3), options)))
        for pipeline in (with_tools, Pipeline(with_tools.specs, {"thinker": mortal}))
    ]
    assert replies[0] == replies[1]
    assert len(replies[0]) > 40


def test_logprobs_are_those_of_transformers(server):
    prompt = AutoTokenizer.from_pretrained(LLM).apply_chat_template(
        [{"role": "user", "content": QUESTION}], chat_template=TEMPLATE, return_tensors="pt"
    )
    with torch.inference_mode():
        logits = AutoModelForCausalLM.from_pretrained(LLM, dtype="float32")(**prompt).logits
    (choice,) = server.ask(QUESTION, max_tokens=1, logprobs=True, top_logprobs=5).choices
    ours = [each.logprob for each in choice.logprobs.content[0].top_logprobs]
    assert ours == pytest.approx(logits[0, -1].log_softmax(0).topk(5).values.tolist(), abs=1e-3)


def test_a_base_model_is_refused(tmp_path):
    linked_copy(LLM, tmp_path, without=["tokenizer_config.json"])
    with pytest.raises(ConfigError, match="has no chat template"):
        load_pipeline(Args(llm=str(tmp_path)))


@pytest.mark.parametrize("temperature", [pytest.param(0, marks=pytest.mark.extended), 1])
async def test_an_int8_reply_is_unchanged_by_resuming(pipeline, temperature):
    conversation = json.dumps({"messages": [{"role": "user", "content": "Tell me a long story."}]})
    options = {
        "conversation": conversation,
        "max_tokens": 150,
        "sampling": {"temperature": temperature},
    }
    options["logit_bias"] = [(2, -100.0)]  # its end token
    mortal = Pipeline(pipeline.specs, {"thinker": Mortal(pipeline.stages["thinker"], [1, 4, 8])})
    replies = [await collect(each.chat(Job(seed=3), options)) for each in (pipeline, mortal)]
    whole, resumed = ([token for c in chunks for token in c.tokens] for chunks in replies)
    assert whole == resumed and len(whole) > 100
