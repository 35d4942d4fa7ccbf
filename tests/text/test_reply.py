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


@given(st.lists(st.sampled_from(["<tool_call>", "<", "{", "}", "[", "x", " ", '"', "[]"])))
def test_text_that_is_no_call_is_never_lost(parts):
    assert read(parts, tools={"weather"}) == ("".join(parts), [])


@pytest.mark.parametrize(
    ("reply", "text", "count"),
    [
        (f"Wait. <tool_call>\n{CALL}\n</tool_call>\n<tool_call>{CALL}</tool_call>", "Wait.", 2),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", "", 2),
        (CALL.replace("arguments", "parameters"), "", 1),
    ],
)
def test_tool_calls_in_each_dialect(reply, text, count):
    assert read(reply, tools={"weather"}) == (text, [PARSED] * count)
    assert read(reply, tools={"other"}) == (reply, [])
    assert read(reply) == (reply, [])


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
