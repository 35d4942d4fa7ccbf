import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray.text.loops import cut_loop
from omni_ray.text.reply import ParsedToolCall, ReplyParser

CALL = '{"name": "weather", "arguments": {"city": "Oslo </tool_call>"}}'
PARSED = ParsedToolCall("weather", json.dumps({"city": "Oslo </tool_call>"}))


def read(parts, **options):
    reader = ReplyParser(**options)
    shown = "".join(reader.feed(part) for part in parts)
    rest, calls = reader.finish()
    return shown + rest, calls


@given(st.lists(st.text("abc", max_size=4)), st.lists(st.text("abc", min_size=1, max_size=4)))
def test_a_reply_ends_before_its_first_stop_string(parts, stops):
    text = "".join(parts)
    found = [(text.index(stop) + len(stop), text.index(stop)) for stop in stops if stop in text]
    assert read(parts, stops=stops) == (text[: min(found)[1]] if found else text, [])


PIECES = ["<", "{", "}", "[", "]", "x", " ", '"', "'", "\\", "`", "\n", '{"city": 1}', "<tool"]


@given(st.lists(st.sampled_from(PIECES)))
def test_text_that_is_no_call_is_never_lost(parts):
    parts = [*parts, "."]  # a reply that ends in `{"` may have been cut in a call
    assert read(parts, tools={"weather"}) == ("".join(parts), [])


DIALECTS = [
    (f"<tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>", 2),
    (f"<tool_call>[{CALL}]</tool_call> Your order has been found.", 1),
    (f"[TOOL_CALLS] [{CALL}, {CALL}]", 2),
    (CALL.replace("arguments", "parameters"), 1),
    (f"[{CALL}, {CALL}]", 2),
    (f"```json\n{json.dumps(json.loads(CALL), indent=2)}\n```\nIt is sunny.", 1),
    (f'{{"type": "function", "function": {CALL}}}', 1),
    (CALL.replace('"name"', '"tool_name"').replace("arguments", "args"), 1),
    (CALL.replace('"name"', '"action"').replace("arguments", "action_input"), 1),
    (CALL.replace('"arguments": {', "")[:-1], 1),
]
BROKEN = [
    '<tool_call>{"name": "other", "arguments": {"via": {"name": "weather"}, "number": 5',
    '{"name": "weather", "arguments": {"degrees": 1e999}}',
    '{"name": "weather", "arguments": "Oslo"}',
    '{"weather": {"city": "Oslo"}}',
    "<tool_call>weather(city='Oslo')</tool_call>",
    "{'name': 'weather', 'arguments': {'city': 'Oslo'}}",
    CALL.replace("weather", "invented"),
    "<function=weather><parameter=city>Oslo</parameter></function>",
    '<tool_response>{"sky": "clear"}</tool_response>',
]


@pytest.mark.parametrize("text", ["", "One moment.", 'It is {"a": [1]} or {so}.'])
@pytest.mark.parametrize(("calls", "count"), DIALECTS + [(it, 0) for it in BROKEN])
def test_calls_in_each_dialect_are_never_text(text, calls, count):
    reply = f"{text} {calls}"
    assert read(reply, tools={"weather"}) == (text, [PARSED] * count)
    assert read(reply, barred={"weather"}) == (text, [])
    assert read(reply, tools={"weather"}, expects="calls") == ("", [PARSED] * count)
    assert read(reply) == (reply, [])


@pytest.mark.parametrize("opener", ["<tool_call>", ""])
def test_a_call_that_is_cut_anywhere_is_neither_text_nor_a_call(opener):
    for end in range(1, len(CALL)):
        assert read(f"Wait. {opener}{CALL[:end]}", tools={"weather"}) == ("Wait.", [])


def test_a_call_in_pythons_syntax_is_hidden_only_where_the_reply_begins():
    assert read("[weather(city='Oslo')]", tools={"weather"}) == ("", [])
    assert read("The weather(ish) is fine", tools={"weather"})[0] == "The weather(ish) is fine"


def test_arguments_can_always_be_sent_as_utf_8():
    _, (call,) = read(r'{"name": "weather", "arguments": {"s": "\ud83d é"}}', tools={"weather"})
    assert json.loads(call.arguments.encode()) == {"s": "\ud83d é"}


def test_a_stop_string_does_not_cut_a_call():
    assert read(f"Wait.{CALL}", stops=["Oslo", ".!"], tools={"weather"}) == ("Wait.", [PARSED])


def test_a_reply_in_json_is_a_call_only_if_it_begins_as_one():
    answer = '{"name": "weather", "tags": ["<tool_call>"], "parameters": {}}'
    assert read(answer, tools={"weather"}, expects="json") == (answer, [])
    for call in (CALL, f"<tool_call>{CALL}"):
        assert read(call, tools={"weather"}, expects="json") == ("", [PARSED])


@pytest.mark.parametrize(
    ("tokens", "kept"),
    [
        ([1, 2] + [3, 4, 5] * 20 + [3], [1, 2, 3, 4, 5]),
        ([7] * 50, [7]),
        ([1, 2, 2, 2], [1, 2, 2, 2]),
        ([3, 4] * 20 + [9], [3, 4] * 20 + [9]),
    ],
)
def test_only_a_loop_at_the_end_is_cut(tokens, kept):
    assert cut_loop(tokens) == kept
