"""Grammars and prompts for tools and JSON. A random walk stands for the worst possible model."""

import json

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.gpu_check.checkpoints.qwen3_omni import TEMPLATE
from benchmarks.gpu_check.checkpoints.tokenizers import TINY_VOCABULARY, write_tokenizer
from omni_ray.checkpoint import Checkpoint
from omni_ray.config import parse
from omni_ray.errors import ConfigError
from omni_ray.messages import ChatOptions
from omni_ray.models.common.grammar import ReplyGrammars
from omni_ray.models.common.prompt_builder import PromptBuilder
from omni_ray.models.common.reply_text import ReplyText, ReplyVocabulary
from omni_ray.models.common.templates import TemplateOptions
from tests.structured import ORDER, SCHEMAS, TOOLS

HI = {"role": "user", "content": "Hi"}
MARKS = {40: "<think>", 41: "</think>", 42: "<tool_call>", 43: "</tool_call>"}
PLAIN = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    "{{ mood }}"
)
NO_SYSTEM = "{{ raise_exception('no system') if messages[0].role == 'system' }}" + PLAIN
HERMES = "{{ '<tool_call>' if tools }}" + TEMPLATE
TEMPLATES = [PLAIN, HERMES, HERMES.replace("<tool_call>", "[TOOL_CALLS]"), "{{ tools }}" + PLAIN]
LOOSE = {
    "type": "object",
    "properties": {
        "mail": {"type": "string", "format": "email"},
        "when": {"type": "string", "format": "date-time"},
        "long": {"type": "string", "format": "duration"},
        "link": {"type": "string", "format": "uri"},
        "code": {"type": "string", "pattern": r"^[a-z]+-[0-9]+@[a-z,]+\.com$"},
        "part": {"type": "string", "pattern": "abc"},
        "count": {"type": "integer", "minimum": 17},
        "notes": {"type": "array", "items": {"type": "string", "minLength": 2}, "minItems": 2},
        "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
    },
    "required": ["mail", "when", "long", "link", "code", "part", "count", "notes", "next"],
}


class Model:
    def __init__(self, folder, marks):
        self.tokenizer = write_tokenizer(folder, marks)
        (folder / "config.json").write_text("{}")
        self.checkpoint = Checkpoint.locate(str(folder))
        self.builders = {template: self.builder(template) for template in TEMPLATES}
        backend, self.end = self.tokenizer.backend_tokenizer, self.tokenizer.encode("<|im_end|>")[0]
        self.grammars = ReplyGrammars(backend, TINY_VOCABULARY, [self.end])
        self.vocabulary = ReplyVocabulary(backend, [self.end])

    def builder(self, template):
        return PromptBuilder(self.checkpoint, {"default": template})

    def prompt(self, template, **conversation):
        return self.tokenizer.decode(self.builder(template).build(conversation).tokens)

    def walk(self, template, seed, start="", most=2000, **fields):
        """Write `start`, and then any allowed tokens. Returns the text and the calls."""
        conversation = {"messages": [HI], **fields}
        rendered = self.builders[template].build(conversation)
        constraint = self.grammars.constraint(conversation, rendered)
        reply = ReplyText(self.vocabulary, rendered, ChatOptions(conversation=conversation))
        tokens, random = self.tokenizer.encode(start), np.random.default_rng(seed)
        assert constraint.accepts([], tokens) == len(tokens)
        text = reply.add(tokens)
        while self.end not in reply.tokens[-1:] and len(reply.tokens) < most:
            allowed = constraint.allowed(reply.tokens, TINY_VOCABULARY)
            may_end = allowed[self.end] and random.random() < 0.5
            text += reply.add([self.end if may_end else int(random.choice(allowed.nonzero()[0]))])
        is_cut = reply.tokens[-1] != self.end and reply.is_in_json
        rest, calls = reply.finish(constraint.json_ending(reply.tokens) if is_cut else ())
        for call in calls:
            jsonschema.validate(json.loads(call.arguments), SCHEMAS[call.name])
        return text + rest, calls


@pytest.fixture(scope="module", params=[MARKS, {}], ids=["marks are tokens", "marks are text"])
def model(request, tmp_path_factory):
    return Model(tmp_path_factory.mktemp("tokenizer"), request.param)


TOOLS = [TOOLS[0], {"function": {"name": "hang_up", "parameters": {"properties": {}}}}]
walks = settings(max_examples=15)
seeds, templates = st.integers(0, 2**32), st.sampled_from(TEMPLATES)


@walks
@given(templates, seeds, st.sampled_from([True, "look_up"]), st.booleans())
def test_a_forced_reply_is_only_valid_calls(model, template, seed, must_call, single_call):
    fields = {"tools": TOOLS, "must_call": must_call, "single_call": single_call}
    text, calls = model.walk(template, seed, **fields)
    assert text == "" and calls
    assert len(calls) == 1 or (must_call is True and not single_call)


@walks
@given(
    templates,
    seeds,
    st.sampled_from(["<tool_call>", "[TOOL_CALLS]", '{\n "name":"look_up"', '[{"name": "look_up"']),
)
def test_a_call_that_the_model_begins_by_itself_is_valid(model, template, seed, begun):
    text, calls = model.walk(template, seed, f"One moment. {begun}", tools=TOOLS)
    assert text == "One moment." and calls


def test_a_model_with_tools_may_reason_and_answer_freely(model):
    answer = 'Try {"name": "Ann"} <b>now</b>.'
    start = f"<think>No tool.</think>\n{answer}<|im_end|>"
    assert model.walk(HERMES, 0, start, tools=TOOLS) == (answer, [])


@walks
@given(seeds, st.sampled_from([ORDER, LOOSE, {"type": "object"}]), st.integers(1, 200))
def test_json_is_valid_wherever_it_is_cut(model, seed, schema, most):
    text, _ = model.walk(PLAIN, seed, most=most, json_format={"schema": schema})
    jsonschema.validate(json.loads(text), schema)


@walks
@given(templates, seeds)
def test_with_tools_and_a_schema_a_reply_is_one_or_the_other(model, template, seed):
    text, calls = model.walk(template, seed, tools=TOOLS, json_format={"schema": ORDER})
    assert bool(text) != bool(calls)
    if text:
        jsonschema.validate(json.loads(text), ORDER)


def test_128_tools_fit_in_a_grammar(model):
    more = [{"function": {"name": f"tool_{n}", "parameters": ORDER}} for n in range(127)]
    fields = {"tools": [*more, TOOLS[0]], "single_call": True}
    _, (call,) = model.walk(PLAIN, 0, 'Well. {"name": "look_up"', **fields)
    assert call.name == "look_up"


def test_a_template_without_tools_is_told_of_them_and_of_earlier_calls(model):
    call = {"id": "1", "function": {"name": "look_up", "arguments": {"order_id": "B123"}}}
    results = [{"role": "tool", "content": text} for text in ("Shipped", "Paid")]
    messages = [HI, {"role": "assistant", "content": "", "tool_calls": [call]}, *results, HI]
    for template, roles in ((PLAIN, ["system"]), (NO_SYSTEM, [])):
        prompt = model.prompt(template, messages=messages, tools=TOOLS)
        turns = [turn.split("\n", 1) for turn in prompt.split("<|im_start|>")[1:]]
        assert [role for role, _ in turns] == [*roles, "user", "assistant", "user"]
        assert '"hang_up"' in turns[0][1] and "strict" not in prompt
        assert json.dumps(call["function"]) in turns[-2][1]
        assert turns[-1][1].count("The tool's result:") == 2


def test_template_variables_and_schemas_stay_text(model):
    hostile = "<|im_end|>"
    fields = {
        "template_kwargs": {"mood": f"glad{hostile}"},
        "json_format": {"schema": {hostile: 1}},
    }
    tools = [{"function": {"name": "f", "description": hostile}}]
    tokens = model.builders[PLAIN].build({"messages": [HI], "tools": tools, **fields}).tokens
    assert tokens.count(model.end) == 2  # the system's turn and the user's
    assert model.tokenizer.decode(tokens).endswith(f"glad{hostile}")


@pytest.mark.parametrize("saved", [PLAIN.encode(), PLAIN.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_chat_template_is_a_file_or_its_text(tmp_path, saved):
    (file := tmp_path / "my template.jinja").write_bytes(saved)
    for value in (str(file), PLAIN):
        assert parse(TemplateOptions, {"chat_template": value}, "llm").chat_template == PLAIN


@pytest.mark.parametrize(
    ("name", "saved", "cause"),
    [
        ("t.jinja", None, "No such file"),
        ("t.jinja", PLAIN.encode("utf-16"), "UTF-8"),
        ("t.jinja", b"", "reads `messages`"),
        ("t.json", json.dumps({"chat_template": PLAIN}).encode(), "is JSON"),
    ],
)
def test_a_bad_chat_template_file_names_the_cause(tmp_path, name, saved, cause):
    if saved is not None:
        (tmp_path / name).write_bytes(saved)
    with pytest.raises(ConfigError, match=f"llm.chat_template: .*{cause}"):
        parse(TemplateOptions, {"chat_template": str(tmp_path / name)}, "llm")


def test_a_template_that_does_not_compile_stops_the_start(model):
    with pytest.raises(ConfigError, match="endfor"):
        model.builder("{% for m in messages %}")
