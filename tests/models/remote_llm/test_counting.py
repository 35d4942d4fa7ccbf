"""What Messages needs of a remote LLM: a prompt's size, and the stop string that was met."""

import pytest

from tests.models.remote_llm.asking import MESSAGES
from tests.upstream import DONE, delta, refuses, says


def count(server):
    return server.http.post("/v1/messages/count_tokens", json={"messages": MESSAGES})


def test_a_prompt_is_counted_by_asking_for_one_token(server, upstream):
    upstream.script(says("It"))
    assert count(server).json() == {"input_tokens": 11}
    assert [(it["messages"], it["max_tokens"]) for it in upstream.requests] == [(MESSAGES, 1)]


@pytest.mark.parametrize(
    "message",
    [
        "request (9000 tokens) exceeds the available context size (4096 tokens)",
        "Maximum context length is 4096 tokens. Your messages resulted in 9000 tokens.",
        "Maximum context length is 4096 tokens. However, your request has 9000 input tokens.",
    ],
)
def test_a_prompt_that_is_too_long_is_counted_from_the_refusal(server, upstream, message):
    upstream.script(refuses(400, message))
    assert count(server).json() == {"input_tokens": 9000}


def test_a_count_is_never_made_up(server, upstream):
    upstream.script(refuses(400, "Over the context length: at least 4097 input tokens."))
    assert count(server).status_code == 400
    upstream.script([delta("length", content="It"), DONE])
    assert count(server).status_code == 502


def test_a_stop_sequence_is_reported_with_the_prompts_size(server, upstream):
    upstream.script(says("One two three."))
    body = {"messages": MESSAGES, "max_tokens": 9, "stop_sequences": ["x", "o th"]}
    message = server.http.post("/v1/messages", json=body).json()
    assert "stop" not in upstream.requests[0]
    assert (message["content"][0]["text"], message["stop_sequence"]) == ("One tw", "o th")
    assert message["usage"]["input_tokens"] == 11
