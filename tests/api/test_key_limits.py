"""Each key's limits, share of the slots, and priority."""

import random
import socket
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress

import openai
import pytest

from omni_ray.api.admission import Admission
from omni_ray.api.keys import ClientKey, KeyLimits
from omni_ray.api.rate_limits import RateLimited, RateLimiter
from omni_ray.api.service import Service
from omni_ray.api.signing import Signer
from omni_ray.config import Args
from omni_ray.errors import Overloaded
from omni_ray.pipeline import Pipeline
from omni_ray.runtime.capacity import UNPLANNED, Capacity
from omni_ray.runtime.metrics import ACTIVE_STREAMS, ERRORS
from omni_ray.runtime.priority import Priority
from tests.api.realtime.caller import calling
from tests.api.test_admission import Replicas
from tests.scripted import Stages
from tests.support import Recorder, error_of, inline, serving, until

SPEECH = "/v1/audio/speech"
ONE = {"input": "1", "response_format": "pcm"}


@contextmanager
def with_keys(tmp_path, text, stages=None, **options):
    """A server whose clients have the key `a`."""
    (file := tmp_path / "keys.yaml").write_text(text)
    with serving((stages or Stages()).pipeline, keys_file=file, **options) as server:
        server.openai.api_key, server.http.headers["authorization"] = "a", "Bearer a"
        yield server


def stall(server, key):
    connection = socket.create_connection(("127.0.0.1", server.http.base_url.port))
    head = f"POST {SPEECH} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {key}\r\n"
    connection.sendall(
        f"{head}content-type: application/json\r\ncontent-length: 99\r\n\r\n".encode()
    )
    return connection


def test_stalled_uploads_from_one_key_leave_room_for_another():
    metrics = Recorder()
    with serving(Stages().pipeline, ["a", "b"], metrics=metrics) as server, ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(stall(server, "a"))
        until(lambda: metrics.values(ACTIVE_STREAMS)[-1] + len(metrics.values(ERRORS)) == 32)
        a, b = (
            server.http.post(SPEECH, json=ONE, headers={"authorization": f"Bearer {key}"})
            for key in "ab"
        )
    assert (a.status_code, a.headers["retry-after"], b.status_code) == (429, "1", 200)
    assert "kept for other keys" in a.text


def gateway(count, capacity=UNPLANNED, **limits):
    pipeline = Pipeline([], {"thinker": Replicas(capacity)})
    values = [str(n) for n in range(count)]
    service = Service(pipeline, Args(asr="unused", limits=limits), Signer("test"), values)
    return Admission(service), [service.keys.find(value) for value in values] or [None]


@pytest.mark.parametrize("kind", ["requests", "sessions"])
@pytest.mark.parametrize(
    ("count", "options", "shares"),
    [
        (0, {}, [32]),
        (1, {}, [32]),
        (2, {}, [24, 6]),
        (6, {}, [21, 6, 2, 1, 1, 1]),
        (2, {"requests": 2, "sessions": 2}, [1, 1]),
        (2, {"capacity": Capacity(6)}, [4, 2]),
    ],
)
async def test_each_greedy_key_in_turn_gets_a_share(kind, count, options, shares):
    gate, keys = gateway(count, **options)
    slots = getattr(gate, kind)
    async with AsyncExitStack() as held:
        for key in keys:
            with suppress(Overloaded):
                while True:
                    await held.enter_async_context(gate.slot(slots, key))
        assert list(slots.held.values()) == shares
    assert not slots.held


async def test_two_busy_keys_come_to_like_shares_however_they_began():
    (gate, keys), rng, held = gateway(2), random.Random(0), []
    for step in range(200):
        for key in keys if step else keys[:1]:  # the first key always asks first
            with suppress(Overloaded):
                while True:
                    await (slot := AsyncExitStack()).enter_async_context(
                        gate.slot(gate.requests, key)
                    )
                    held.append(slot)
        shares = list(gate.requests.held.values())
        await held.pop(rng.randrange(len(held))).aclose()
    for slot in held:
        await slot.aclose()
    assert min(shares) >= 11


def test_a_key_has_its_own_limit_on_requests_at_once(tmp_path):
    metrics = Recorder()
    with with_keys(tmp_path, "alice: {key: a, requests: 1}", metrics=metrics) as server:
        with stall(server, "a"):
            until(lambda: 1 in metrics.values(ACTIVE_STREAMS))
            with pytest.raises(openai.RateLimitError, match="limit is 1 requests at once"):
                server.say("1")
        until(lambda: server.http.post(SPEECH, json=ONE).status_code == 200)


def test_a_rate_has_openais_headers_and_spares_other_keys(tmp_path):
    with with_keys(tmp_path, "alice: {key: a, requests_per_minute: 2}\nbob: b") as server:
        assert server.http.get("/v1/models").headers["x-ratelimit-remaining-requests"] == "2"
        replies = [server.http.post(SPEECH, json=ONE) for _ in range(3)]
        other = server.http.post(SPEECH, json=ONE, headers={"authorization": "Bearer b"})
    assert [reply.status_code for reply in (*replies, other)] == [200, 200, 429, 200]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == ["1", "0", "0"]
    assert 0 < int(replies[2].headers["retry-after"]) <= 30
    assert replies[2].json()["error"]["code"] == "rate_limit_exceeded"
    assert not [name for name in other.headers if name.startswith("x-ratelimit")]


def test_tokens_count_against_a_rate_in_chats_and_within_a_session(tmp_path):
    with with_keys(tmp_path, "alice: {key: a, tokens_per_minute: 6}") as server:
        server.ask("Hi", max_tokens=3)
        with calling(server) as call:
            call.ask("Hi", max_output_tokens=20)
            call.reply()
            call.ask("Hi")
            assert "rate_limit_exceeded" in str(call.until("response.done", "error"))
        with pytest.raises(openai.RateLimitError, match="6 tokens a minute"):
            server.say("1")


def test_a_bucket_refills_evenly_and_a_debt_is_waited_out():
    now = 1000.0
    rates = RateLimiter(lambda: now)
    key = ClientKey("alice", b"", KeyLimits(requests_per_minute=600, tokens_per_minute=60))
    rates.admit(key)
    rates.spend(key, "tokens", 150)
    assert rates.headers(key) == {
        "x-ratelimit-limit-requests": "600",
        "x-ratelimit-remaining-requests": "599",
        "x-ratelimit-reset-requests": "100ms",
        "x-ratelimit-limit-tokens": "60",
        "x-ratelimit-remaining-tokens": "0",
        "x-ratelimit-reset-tokens": "2m30s",
    }
    for wait in (91, 1):
        with pytest.raises(RateLimited) as refusal:
            rates.admit(key)
        assert refusal.value.retry_after == wait
        now += max(wait - 1, 1)
    rates.admit(key)
    now += 3600
    assert rates.headers(key)["x-ratelimit-remaining-tokens"] == "60"


def test_a_key_or_a_header_can_only_lower_a_priority(tmp_path):
    stages = Stages()

    def last(stage):
        return Priority(stages[stage].calls[-1].request["priority"]).name.lower()

    keys = "alice: a\nbob: {key: b, priority: interactive}\nbatch: {key: c, priority: bulk}"
    with with_keys(tmp_path, keys, stages) as server:
        for key, header, request, session in [
            ("a", "", "interactive", "live"),
            ("a", "live", "interactive", "live"),
            ("a", "Bulk", "bulk", "bulk"),
            ("b", "live", "interactive", "interactive"),
            ("c", "interactive", "bulk", "bulk"),
        ]:
            server.openai.api_key, headers = key, {"x-priority": header}
            server.ask("Hi", extra_headers=headers)
            assert last("thinker") == request
            with calling(server, extra_headers=headers) as call:
                call.ask("Hi")
                call.reply()
            assert last("thinker") == last("vocoder") == session
        server.openai.api_key = "a"
        for tier, expected in {"flex": "bulk", "priority": "interactive"}.items():
            server.ask("Hi", service_tier=tier)
            assert last("thinker") == expected
        for length, expected in {4096: "interactive", 4097: "bulk"}.items():
            server.say("1".rjust(length, "0"), "pcm")
            assert last("talker") == expected
        refused = server.http.post(SPEECH, json=ONE, headers={"x-priority": "urgent"})
        assert error_of(refused) == (400, "x-priority")


def test_a_long_recording_is_bulk(monkeypatch, api):
    monkeypatch.setattr("omni_ray.api.priorities.BULK_SECONDS", 0.5)
    stages, clip = Stages(), api.say("Please close the window.")
    with serving(stages.pipeline) as server:
        server.hear(clip)
        server.ask([inline(clip)])
    assert {call.request["priority"] for call in stages["thinker"].calls} == {Priority.BULK}
