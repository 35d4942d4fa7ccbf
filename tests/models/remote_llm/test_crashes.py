"""After a crash of the thinker, nothing is said twice, and no two replies are joined."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from omni_ray.errors import ReplyLost
from omni_ray.messages import ChatOptions
from omni_ray.models.remote_llm.events import UpstreamEvent
from omni_ray.models.remote_llm.options import RemoteOptions
from omni_ray.models.remote_llm.reply import RemoteReply
from omni_ray.models.remote_llm.secret import ApiKey
from omni_ray.pipeline import Pipeline
from tests.models.remote_llm.asking import MESSAGES, TOOLS, chat, remote_pipeline, text_of
from tests.scripted import Mortal, collect
from tests.upstream import HANG, calls, delta, ending, pieces, says

SAID = "Your order has shipped"


def mortal(pipeline, *lifetimes):
    return Pipeline(pipeline.specs, {"thinker": Mortal(pipeline.stages["thinker"], lifetimes)})


async def after_a_crash(upstream, second, said=SAID, conversation=None, limit=None, **remote):
    """The chunks of a reply whose thinker dies once `said` is out. `second` answers the next."""
    gate = threading.Event()
    upstream.script([delta(content=said), gate, delta(content=" never heard"), HANG], second)
    chunks = chat(mortal(remote_pipeline(upstream, **remote), 1), conversation, max_tokens=limit)
    first = await anext(chunks)
    gate.set()
    return [first, *await collect(chunks)]


async def test_a_replay_skips_what_was_said(upstream):
    chunks = await after_a_crash(upstream, says(f"<think>Hm.</think>{SAID} today."))
    assert (text_of(chunks), chunks[-1].output_tokens) == (f"{SAID} today.", 7)
    assert upstream.requests[0] == upstream.requests[1]


async def test_a_call_after_the_text_is_made_once(upstream):
    second = [*pieces(SAID), *calls("look_up", order="A1")]
    chunks = await after_a_crash(upstream, second, conversation={"tools": TOOLS})
    assert text_of(chunks) == SAID
    assert [call.name for chunk in chunks for call in chunk.tool_calls or ()] == ["look_up"]


@pytest.mark.parametrize(
    ("resume", "said", "second"),
    [
        ("replay", SAID, "Your order is on its way."),
        ("replay", SAID, "Your order"),
        ("continue", SAID, "Your order has now shipped."),
        ("continue", "1", "1 items"),
    ],
)
async def test_another_reply_is_a_named_error(upstream, resume, said, second):
    with pytest.raises(ReplyLost):
        await after_a_crash(upstream, says(second), said, resume=resume)


@pytest.mark.parametrize("said", [SAID, f"{SAID} "])
@pytest.mark.parametrize("second", [" today.", f"{SAID} today."], ids=["plain", "echo"])
async def test_a_continuation_goes_on_from_what_was_said(upstream, said, second):
    chunks = await after_a_crash(upstream, says(second), said, limit=9, resume="continue")
    assert text_of(chunks) == f"{SAID} today."
    assert (chunks[-1].prompt_tokens, chunks[-1].output_tokens) == (10, 8)
    assert upstream.requests[1] == upstream.requests[0] | {
        "messages": [*MESSAGES, {"role": "assistant", "content": SAID}],
        "continue_final_message": True,
        "add_generation_prompt": False,
        "max_tokens": 8,
    }


async def test_a_continuation_keeps_to_the_limit(upstream):
    chunks = await after_a_crash(upstream, says(" today."), limit=1, resume="continue")
    assert (text_of(chunks), chunks[-1].finish_reason) == (SAID, "length")


async def test_json_is_replayed_since_a_grammar_cannot_be_continued(upstream):
    arguments = says('{"order": "A1"}'), '{"order":', {"json_format": {}}
    chunks = await after_a_crash(upstream, *arguments, resume="continue")
    assert text_of(chunks) == '{"order": "A1"}'
    assert upstream.requests[0] == upstream.requests[1]


WORDS = st.lists(st.sampled_from(["a", " a", " b", "é", " ", "\n", "{", "<", "STOP"]), max_size=12)


@pytest.fixture(scope="module")
def pipelines(upstream):
    return {way: remote_pipeline(upstream, resume=way) for way in ("replay", "continue")}


@settings(max_examples=25)
@given(st.sampled_from(["replay", "continue"]), st.lists(st.integers(0, 3), max_size=2))
def test_a_faithful_upstream_gives_the_whole_reply_through_crashes(
    upstream, pipelines, resume, lifetimes
):
    whole = "One two three four five six seven eight nine ten."

    def faithful(body):
        said = body["messages"][-1]["content"] if "continue_final_message" in body else ""
        return [*(step for it in pieces(whole[len(said) :]) for step in (it, 0.01)), *ending()]

    upstream.script(faithful)
    chunks = asyncio.run(collect(chat(mortal(pipelines[resume], *lifetimes))))
    assert text_of(chunks) == whole
    assert [chunk.finish_reason for chunk in chunks if chunk.finish_reason] == ["stop"]


def attempt(emitted, words, resume="replay", dies_after=None):
    """One replica's part, without a socket. It adds its chunks to `emitted`."""
    options = ChatOptions(
        conversation={"messages": MESSAGES, "tools": TOOLS}, stop=["STOP"], logprobs=0
    )
    remote = RemoteOptions(base_url="http://127.0.0.1/unused", resume=resume)
    reply = RemoteReply(options, remote, ApiKey(None), emitted)
    for word in words[:dies_after]:
        event = delta(content=word, logprobs={"content": [{"token": word, "logprob": -1}]})
        if not reply.add(UpstreamEvent.model_validate(event)):
            break
        emitted.append(reply.next_chunk())
    if dies_after is None:
        emitted.append(reply.last_chunk())
    return emitted


def tokens_of(chunks):
    return [each.token for chunk in chunks for each in chunk.logprobs]


@settings(max_examples=150)
@given(WORDS, WORDS, WORDS, st.integers(0, 24))
def test_a_replay_gives_exactly_the_second_reply_or_stops(shared, first, second, lifetime):
    shared = [SAID, *shared]  # a reply of nothing but a broken call is an error
    emitted = attempt([], shared + first, dies_after=lifetime)
    said, expected = text_of(emitted), attempt([], shared + second)
    if text_of(expected).startswith(said):
        assert text_of(attempt(emitted, shared + second)) == text_of(expected)
    else:
        with pytest.raises(ReplyLost):
            attempt(emitted, shared + second)
        assert text_of(emitted) == said
    offsets = [chunk.offset for chunk in emitted]
    assert offsets == sorted(set(offsets))


@settings(max_examples=100)
@given(WORDS, st.lists(st.integers(0, 12), max_size=3))
def test_replays_repeat_no_log_probability(words, lifetimes):
    words, emitted = [SAID, *words], []
    for lifetime in [*lifetimes, None]:
        attempt(emitted, words, dies_after=lifetime)
    assert tokens_of(emitted) == tokens_of(attempt([], words))


@settings(max_examples=150)
@given(WORDS, st.integers(1, 13), st.booleans(), st.integers(1, 9))
def test_a_continuation_has_each_word_once(words, lifetime, echoes, size):
    words = [SAID, *words]
    emitted = attempt([], words, "continue", lifetime)
    rest = "".join(words)[0 if echoes else len(text_of(emitted).rstrip()) :]
    attempt(emitted, [rest[n : n + size] for n in range(0, len(rest), size)], "continue")
    assert text_of(emitted).split() == text_of(attempt([], words)).split()
