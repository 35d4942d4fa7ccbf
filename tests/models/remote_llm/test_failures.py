"""The upstream's failures become named errors, and none gives the key away."""

import json
import logging
import pickle
import socket
import threading
import time
from email.utils import formatdate
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from omni_ray import errors
from omni_ray.models.remote_llm.secret import MASK, ApiKey, KeyFilter
from tests.api.realtime.caller import calling
from tests.models.remote_llm.asking import (
    KEY,
    MESSAGES,
    TOOLS,
    VARIABLE,
    failure_of,
    post,
    remote_pipeline,
    reply_of,
    text_of,
)
from tests.support import events, serving, until
from tests.upstream import (
    CUT,
    DONE,
    HANG,
    Plain,
    calls,
    delta,
    ending,
    pieces,
    refuses,
    says,
    scripted_upstream,
)

CHAT = "/v1/chat/completions"
PAGE = {"content-type": "text/html"}


@pytest.mark.parametrize(
    ("answer", "status", "code"),
    [
        (refuses(400, "Roles must alternate."), 400, "upstream_rejected"),
        (refuses(401, "Bad key."), 502, "upstream_auth_failed"),
        (refuses(400, "API key not valid."), 502, "upstream_auth_failed"),
        (refuses(403, "Not in your region."), 502, "upstream_auth_failed"),
        (Plain(404, "404 page not found"), 502, "upstream_not_found"),
        (Plain(307, "", {"location": "/v2/chat/completions"}), 502, "upstream_not_found"),
        (refuses(429, "Reduce the length of the messages."), 429, "upstream_rate_limited"),
        (refuses(500, "Oops \ud800"), 502, "upstream_failed"),
        (Plain(500, "[" * 2**21), 502, "upstream_failed"),
        (Plain(418, []), 502, "upstream_failed"),
        (Plain(502, "<html>Bad Gateway</html>", PAGE), 503, "upstream_unavailable"),
        (refuses(503, "Loading model"), 503, "upstream_unavailable"),
        (Plain(504), 504, "upstream_timeout"),
        (Plain(200, "<html>Sign in</html>", PAGE), 502, "upstream_bad_reply"),
        (Plain(200, "text", {"content-encoding": "gzip"}), 502, "upstream_bad_reply"),
        (refuses(200, "No credit."), 502, "upstream_failed"),
        ([{"error": {"message": "Slow down.", "code": 429}}], 429, "upstream_rate_limited"),
        ([{"error": {"type": "overloaded_error"}}], 503, "upstream_unavailable"),
        ([DONE], 502, "upstream_cut"),
        (CUT, 502, "upstream_cut"),
    ],
)
def test_a_failure_at_the_start_sets_the_status(server, upstream, answer, status, code):
    upstream.script(answer)
    response = post(server, stream=True)
    assert failure_of(response) == (status, code)
    assert len(response.text) < 1000
    assert "<html>" not in response.text
    is_hopeless = code in ("upstream_auth_failed", "upstream_not_found")
    assert (response.headers.get("x-should-retry") == "false") == is_hopeless
    assert set(upstream.paths) == {"/v1/chat/completions"}


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([], "upstream_cut"),
        ([CUT], "upstream_cut"),
        ([b'data: {"choi', CUT], "upstream_cut"),
        ([{"error": {"message": "CUDA error"}}, DONE], "upstream_failed"),
        ([{"object": "error", "message": "Engine died"}, DONE], "upstream_failed"),
        ([b"event: error\ndata: gone\n\n"], "upstream_failed"),
        (ending("abort"), "upstream_failed"),
        (ending("content_filter"), "upstream_rejected"),
        ([b"data: {oops\n\n", *ending()], "upstream_bad_reply"),
        ([b"data: " + b"[" * 9999 + b"\n\n"], "upstream_bad_reply"),
        ([delta(content=7), *ending()], "upstream_bad_reply"),
        ([b"data: " + b"x" * 2**21, HANG], "upstream_bad_reply"),
        ([delta(reasoning="Hm.")] * 300, "upstream_bad_reply"),
    ],
)
def test_a_failure_in_mid_reply_ends_the_stream(server, upstream, monkeypatch, steps, code):
    monkeypatch.setattr("omni_ray.models.remote_llm.reply.LONGEST_REPLY", 200)
    upstream.script([*pieces("One two"), gate := threading.Event(), *steps])
    with server.http.stream("POST", CHAT, json={"messages": MESSAGES, "stream": True}) as response:
        gate.set()
        response.read()
    *said, last = events(response)
    assert "".join(it["choices"][0]["delta"].get("content", "") for it in said) == "One two"
    assert last["error"]["code"] == code
    assert len(upstream.requests) == 1
    until(lambda: not upstream.hanging)


@pytest.mark.parametrize(
    "answer",
    [
        refuses(400, "Too much.", code="context_length_exceeded"),
        refuses(400, "This model's maximum context length is 8192 tokens. However, you..."),
        refuses(400, "The decoder prompt (length 9000) is longer than the maximum model length"),
        refuses(400, "Too much.", type="exceed_context_size_error"),
        refuses(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        refuses(400, "Please reduce the length of the messages or completion."),
        Plain(400, [{"error": {"message": "The input token count (9) exceeds the maximum"}}]),
        Plain(400, {"object": "error", "message": "Your input exceeds the context window."}),
        Plain(422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 4096."}),
        [{"error": {"code": 500, "message": "Context size has been exceeded."}}],
    ],
)
def test_each_wording_of_a_full_context(server, upstream, answer):
    upstream.script(answer)
    assert failure_of(post(server)) == (400, "context_length_exceeded")


@pytest.mark.parametrize(
    ("given", "passed"),
    [("7", "7"), ("0.2", "1"), ("soon", "1"), ("9" * 400, "1"), (formatdate(0, usegmt=True), "0")],
)
def test_retry_after_is_passed_on(server, upstream, given, passed):
    upstream.script(refuses(429, "Slow down.", {"retry-after": given}))
    assert post(server).headers["retry-after"] == passed


def test_an_error_survives_pickling_as_between_replicas(upstream):
    later = formatdate(time.time() + 3600, usegmt=True)
    upstream.script(refuses(429, "Slow down.", {"retry-after": later}))
    with pytest.raises(errors.UpstreamRateLimited) as raised:
        reply_of(remote_pipeline(upstream))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), vars(copy)) == (errors.UpstreamRateLimited, vars(raised.value))
    assert 3000 < copy.retry_after <= 3600


@pytest.mark.parametrize(
    "answer",
    [HANG, [HANG], [*pieces("One"), HANG], [b": ping\n\n", delta(content=""), 0.02] * 9999],
    ids=["no headers", "no token", "no more tokens", "only signs of life"],
)
def test_an_upstream_that_sends_no_token_times_out(answer):
    with scripted_upstream(answer) as slow:  # its own, as a request may reach it after the timeout
        with pytest.raises(errors.UpstreamTimeout, match=r"no token for 0\.2 s"):
            reply_of(remote_pipeline(slow, timeout_seconds=0.2))
        until(lambda: not slow.hanging)


def test_a_connection_that_closes_unanswered_is_tried_once_more(upstream):
    upstream.script(CUT, says("Hi."))
    assert text_of(reply_of(remote_pipeline(upstream))) == "Hi."


def test_an_upstream_that_is_down_fails_only_its_requests(upstream):
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        with serving(remote_pipeline(upstream, base_url=url)) as server:
            assert failure_of(post(server)) == (503, "upstream_unavailable")
            assert server.http.get("/health").status_code == 200


def test_a_realtime_session_outlives_a_failure(server, upstream):
    upstream.script(refuses(429, "Slow down.", {"retry-after": "7"}), says("Hi."))
    with calling(server) as caller:
        caller.ask("Hello?", output_modalities=["text"])
        error = caller.reply().done["status_details"]["error"]
        assert error["code"] == "upstream_rate_limited"
        assert error["message"].endswith("try again in 7 s")
        caller.ask("Hello?", output_modalities=["text"])
        assert caller.reply().text == "Hi."


@pytest.mark.parametrize(
    "answer",
    [
        refuses(401, f"Incorrect API key provided: {KEY[:6]}***{KEY[-4:]}"),
        refuses(400, f"Bad header: Bearer {KEY}"),
        refuses(400, "x" * 490 + KEY),
        refuses(500, f"Cut short: {KEY[:-2]}... and escaped: {quote(KEY, safe='')}"),
        Plain(500, KEY, {"x-echo": KEY, "retry-after": KEY}, reason=KEY),
        Plain(302, "", {"location": f"/login?key={KEY}"}),
        Plain(200, "", {f"bad header {KEY}": ""}),
        [{"error": KEY}],
        [f"data: {KEY}\n\n".encode()],
        [delta(content={"key": KEY})],
        [*(delta(content=it) for it in f"It is {KEY}."), *ending()],
        [delta(content=f"It is {KEY[:-1]}"), *ending("length")],
        calls("look_up", order=KEY),
        calls(KEY),
        says(json.dumps({"name": "look_up", "arguments": {"order": KEY}})),
    ],
)
def test_the_key_reaches_neither_client_nor_log(server, upstream, caplog, answer):
    upstream.script(answer)
    caplog.set_level(logging.DEBUG)
    response = post(server, tools=TOOLS)
    assert upstream.headers[0]["authorization"] == f"Bearer {KEY}"
    assert "httpcore2" in caplog.text
    seen = f"{response.headers} {response.text} {caplog.text}"
    assert not [n for n in range(len(KEY) - 7) if KEY[n : n + 8] in seen]
    assert "***" not in seen


def test_a_placeholder_key_is_masked_in_errors_and_stays_a_word(upstream, monkeypatch):
    monkeypatch.setenv(VARIABLE, "ollama")
    upstream.script(says("Install ollama first."), refuses(400, "Bearer ollama"))
    pipeline = remote_pipeline(upstream)
    assert text_of(reply_of(pipeline)) == "Install ollama first."
    with pytest.raises(errors.UpstreamRejected, match=r"Bearer \[redacted\]"):
        reply_of(pipeline)


@given(st.lists(st.sampled_from([KEY, KEY[:3], KEY[:9], KEY[9:], "s", " "])), st.integers(1, 30))
def test_the_key_is_masked_however_a_reply_is_cut(parts, size):
    text, keys = "".join(parts) + ".", KeyFilter(ApiKey(VARIABLE))
    masked = "".join(keys.feed(text[n : n + size]) for n in range(0, len(text), size))
    assert masked + keys.finish() == text.replace(KEY, MASK)
