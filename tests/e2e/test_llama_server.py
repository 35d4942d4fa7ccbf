"""A real `llama-server` as the LLM of a real `omni-ray serve`. Run by `make test-clients`."""

import json
import subprocess
from contextlib import suppress

import httpx2
import openai
import psutil
import pytest

from tests.api.realtime.caller import calling
from tests.clients.llama import TOOL_TEMPLATE, llama_server
from tests.e2e.servers import BIN, started, write_config
from tests.order_agent import check_order_agent
from tests.support import ASR, LLM, TTS, until
from tests.upstream import refuses, scripted_upstream

pytestmark = pytest.mark.slow
KEY = "sk-llama-7Hq2xV9mTz4"
CONTEXT, MANY = 1024, 800  # tokens
FRANCE, STORY = "What is the capital of France?", "Please tell me a long story about the sea."
ORDER = {
    "type": "object",
    "properties": {"order": {"type": "string", "enum": ["A1", "B2", "C3"]}},
    "required": ["order"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": ORDER}}
    for name in ("look_up", "cancel")
]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    options = {"key": KEY, "template": TOOL_TEMPLATE, "context": CONTEXT}
    with llama_server(LLM, folder, **options) as url:
        yield url


@pytest.fixture(scope="module")
def upstream():
    with scripted_upstream() as upstream:
        yield upstream


@pytest.fixture(scope="module")
def server(tmp_path_factory, llama, upstream):
    remote = {"base_url": llama, "model": "smol", "api_key_env": "LLM_KEY", "timeout_seconds": 300}
    llms = [
        remote,
        remote | {"name": "continued", "resume": "continue"},
        # llama.cpp rounds a cached prompt otherwise, which could tip a replay.
        remote | {"name": "uncached", "extra_body": {"cache_prompt": False}},
        remote | {"name": "endless", "extra_body": {"ignore_eos": True}},
        remote | {"name": "keyless", "api_key_env": None},
        upstream.config(api_key_env="LLM_KEY", name="scripted"),
    ]
    # Without noise, what Whisper hears does not depend on the seed.
    args = {"asr": ASR, "llm": llms, "tts": {"model": TTS, "noise_scale": 0, "noise_w": 0}}
    path, port = write_config(folder := tmp_path_factory.mktemp("server"), args=args)
    with started([BIN / "omni-ray", "serve", path], port, folder, LLM_KEY=KEY) as server:
        yield server
        assert KEY not in server.log


def slot(llama):
    """The state of llama.cpp's one slot."""
    address, headers = llama.replace("/v1", "/slots"), {"authorization": f"Bearer {KEY}"}
    return httpx2.get(address, headers=headers, trust_env=False, timeout=120).json()[0]


def ask(server, model, content, **options):
    messages = [{"role": "user", "content": content}]
    return server.openai.chat.completions.create(model=model, messages=messages, **options)


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_a_reply_and_its_usage_are_the_upstreams(server, llama):
    with openai.OpenAI(base_url=llama, api_key=KEY) as direct:
        messages = [{"role": "user", "content": FRANCE}]
        options = {"model": "smol", "messages": messages, "temperature": 0, "max_tokens": 24}
        expected = direct.chat.completions.create(**options)
    whole = server.ask(FRANCE)
    chunks = list(server.ask(FRANCE, stream=True, stream_options={"include_usage": True}))
    assert "Paris" in text_of(chunks)
    assert text_of(chunks) == whole.choices[0].message.content
    assert text_of(chunks) == expected.choices[0].message.content
    for usage in (whole.usage, chunks[-1].usage):
        assert usage.prompt_tokens == expected.usage.prompt_tokens
        assert usage.completion_tokens == expected.usage.completion_tokens


def test_limits_stops_and_log_probabilities(server):
    reply = server.ask(FRANCE, max_tokens=3, logprobs=True, top_logprobs=2)
    choice = reply.choices[0]
    assert (choice.finish_reason, reply.usage.completion_tokens) == ("length", 3)
    assert "".join(each.token for each in choice.logprobs.content) == choice.message.content
    assert [len(each.top_logprobs) for each in choice.logprobs.content] == [2, 2, 2]
    assert server.ask(FRANCE, stop=" of").choices[0].message.content == "The capital"


def test_json(server):
    schema = {"type": "json_schema", "json_schema": {"name": "order", "schema": ORDER}}
    reply = server.ask("Where is order B2?", response_format=schema, max_tokens=60)
    assert json.loads(reply.choices[0].message.content).keys() == {"order"}
    reply = server.ask(FRANCE, response_format={"type": "json_object"}, max_tokens=200)
    assert isinstance(json.loads(reply.choices[0].message.content), dict)


def earlier_turn(order):
    """A model this small calls a tool only by example."""
    function = {"name": "look_up", "arguments": json.dumps({"order": order})}
    return [
        {"role": "user", "content": f"Where is order {order}?"},
        {"role": "assistant", "tool_calls": [{"id": order, "function": function}]},
        {"role": "tool", "tool_call_id": order, "content": "shipped"},
    ]


@pytest.mark.parametrize(
    ("choice", "name"), [("auto", "look_up"), ("required", "look_up"), (TOOLS[1], "cancel")]
)
def test_tools(server, choice, name):
    history = [*earlier_turn("A1"), *earlier_turn("C3")]
    options = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False}
    reply = server.ask("Where is order B2?", history=history, max_tokens=80, **options).choices[0]
    (call,) = reply.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (name, {"order": "B2"})
    assert (reply.message.content, reply.finish_reason) == (None, "tool_calls")


def test_errors_keep_their_names_through_ray(server, upstream):
    upstream.script(refuses(429, f"Slow down, {KEY}.", {"retry-after": "7"}))
    for model, content, expected in [
        ("smol", "word " * 2 * CONTEXT, (400, "context_length_exceeded", None)),
        ("keyless", FRANCE, (502, "upstream_auth_failed", None)),
        ("scripted", FRANCE, (429, "upstream_rate_limited", "7")),
    ]:
        with pytest.raises(openai.APIStatusError) as raised:
            ask(server, model, content)
        error = raised.value
        assert (
            error.status_code,
            error.code,
            error.response.headers.get("retry-after"),
        ) == expected
        assert KEY not in error.response.text


def assert_stops_early(llama):
    until(lambda: not slot(llama)["is_processing"])
    assert 0 < slot(llama)["next_token"][0]["n_decoded"] < MANY


def test_a_client_that_leaves_frees_the_upstreams_slot(server, llama):
    with ask(server, "endless", STORY, stream=True, max_tokens=MANY) as stream:
        next(stream)
        assert slot(llama)["is_processing"]
    assert_stops_early(llama)


def test_a_spoken_turn_with_an_interruption(server, llama):
    with calling(server, model="endless") as caller:
        caller.update(max_output_tokens=MANY)
        caller.say(STORY)
        caller.until("response.output_audio.delta")
        # Nothing may take the slot before the test has seen it.
        turns = {"type": "server_vad", "create_response": False}
        caller.update(audio={"input": {"turn_detection": turns}})
        caller.say(FRANCE)
        assert caller.reply().ending == ("cancelled", "turn_detected")
        assert_stops_early(llama)
        caller.sdk.response.create(response={"max_output_tokens": 8})
        second = caller.reply()
    assert second.text and second.audio
    assert second.done["usage"]["output_tokens"] == 8


def test_realtime_evicts_turns_when_the_context_is_full(server):
    with calling(server) as caller:
        prompts = []
        for _ in range(3):
            caller.ask(
                "word " * (CONTEXT * 2 // 5), output_modalities=["text"], max_output_tokens=4
            )
            reply = caller.reply().done
            assert reply["status"] != "failed"
            prompts.append(reply["usage"]["input_tokens"])
    assert prompts[0] < prompts[1] > prompts[2]


def kill_thinker(server):
    for process in psutil.Process(server.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "ServeReplica:omni:thinker" in " ".join(process.cmdline()):
                return process.kill()
    pytest.fail("the server has no thinker")


def story_with_a_kill(server, model, **options):
    """What was said before the thinker was killed, and the chunks after that."""
    lost = server.log.count("stage=thinker stage_lost")
    stream, said = ask(server, model, STORY, stream=True, **options), ""
    while len(said) < 20:
        said += text_of([next(stream)])
    kill_thinker(server)
    rest = list(stream)
    until(lambda: server.log.count("stage=thinker stage_lost") > lost)
    return said, rest


LONG = {"max_tokens": 80, "seed": 1, "extra_body": {"ignore_eos": True}}


def test_a_sampled_reply_is_replayed_when_the_thinker_is_killed(server):
    expected = ask(server, "uncached", STORY, **LONG).choices[0].message.content
    said, rest = story_with_a_kill(server, "uncached", **LONG)
    assert said + text_of(rest) == expected


def test_a_reply_is_continued_when_the_thinker_is_killed(server):
    usage = {"stream_options": {"include_usage": True}}
    said, rest = story_with_a_kill(server, "continued", **LONG, **usage)
    assert len(text_of(rest)) > len(said) and said not in text_of(rest)
    assert rest[-1].usage.completion_tokens == LONG["max_tokens"]


@pytest.mark.timeout(1800)
def test_the_order_agent_in_the_docs(tmp_path):
    with llama_server(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct", tmp_path, template=TOOL_TEMPLATE
    ) as url:
        llm = {"base_url": url, "model": "smol", "extra_body": {"temperature": 0}}
        llm["timeout_seconds"] = 300  # conda-forge's build uses no AVX
        args = {"asr": ASR, "llm": llm, "tts": {"model": TTS, "noise_scale": 0, "noise_w": 0}}
        path, port = write_config(tmp_path, args=args)
        with started([BIN / "omni-ray", "serve", path], port, tmp_path) as server:
            check_order_agent(server)


def test_a_missing_key_stops_the_start_with_one_message(tmp_path, upstream):
    path, _ = write_config(tmp_path, args={"llm": upstream.config(api_key_env="UNSET_LLM_KEY")})
    command = [BIN / "omni-ray", "serve", path]
    result = subprocess.run(command, text=True, capture_output=True, timeout=540)
    assert result.returncode == 1
    message = "omni-ray: api_key_env: UNSET_LLM_KEY is not set where the thinker runs"
    assert result.stderr.splitlines()[-1] == message
