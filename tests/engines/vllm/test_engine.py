"""The real vLLM engine on the CPU. `make test-vllm` builds its environment."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress

import psutil
import pytest

from omni_ray.config import Args
from omni_ray.errors import ContextTooLong
from omni_ray.in_process import load_pipeline
from omni_ray.messages import ChatOptions
from omni_ray.pipeline import Job, Pipeline
from omni_ray.runtime.metrics import BATCH_SIZE
from omni_ray.runtime.priority import Priority
from omni_ray.runtime.streams import stream_of
from tests.e2e.servers import serve_run
from tests.scripted import Mortal, collect
from tests.structured import (
    ORDER,
    TOOLS,
    check_constraints,
    check_logprobs_and_length,
    check_resuming,
    in_schema,
)
from tests.support import LLM, Recorder, error_of, serving, until
from tests.tiny.requests import CONVERSATIONS, OPTIONS, TOKENS, ask, assert_same, frames, sound
from tests.tiny.video_sound import WITH_SOUND, reference_reply, reply_to, said, video

pytestmark = pytest.mark.timeout(1200)
VLLM = {
    "engine": "vllm",
    "precision": "float32",
    "context": 1024,
    "engine_args": {"enforce_eager": True},
}


def engines():
    children = psutil.Process().children(recursive=True)
    return [child for child in children if child.is_running() and "EngineCor" in child.name()]


@contextmanager
def ending_engines():
    """End the processes that vLLM starts within this block."""
    before = set(psutil.Process().children(recursive=True))
    try:
        yield
    finally:
        for engine in set(engines()) - before:
            with suppress(psutil.NoSuchProcess):
                for process in [*engine.children(), engine]:
                    process.kill()


@contextmanager
def on_vllm(role, folder, metrics=None, **options):
    with ending_engines():
        yield load_pipeline(Args(**{role: {"model": str(folder), **VLLM, **options}}), metrics)


@pytest.mark.smoke
def test_smollm2_through_the_server(tmp_path):
    with serve_run(tmp_path, args={"llm": {"model": LLM, **VLLM}}) as server:
        answer = server.ask("What is the capital of France?", max_tokens=40).choices[0]
        assert ("Paris" in answer.message.content, answer.finish_reason) == (True, "stop")
        stories = [
            server.ask("Tell a story.", temperature=1, seed=s, max_tokens=8) for s in (1, 1, 2)
        ]
        a, b, c = (story.choices[0].message.content for story in stories)
        assert a == b != c
        order = server.ask("Hi", response_format=in_schema(ORDER), max_tokens=1).choices[0].message
        assert json.loads(order.content).keys() == ORDER["properties"].keys()
        long = {"messages": [{"role": "user", "content": "word " * 1100}]}
        assert error_of(server.http.post("/v1/chat/completions", json=long)) == (400, "messages")


async def test_json_tools_and_logprobs():
    with on_vllm("llm", LLM) as pipeline, serving(pipeline) as server:
        check_constraints(server, seeds=4)
        check_logprobs_and_length(server)
        await check_resuming(pipeline)
        free = server.ask("What is the capital of France?", tools=TOOLS, max_tokens=8)
        assert free.choices[0].message.content


async def test_a_cancelled_request_is_aborted_and_a_dead_engine_fails_the_health_check():
    metrics = Recorder()
    with on_vllm("llm", LLM, metrics) as pipeline, serving(pipeline) as server:
        conversation = '{"messages": [{"role": "user", "content": "Hi"}]}'
        endless = {"conversation": conversation, "logit_bias": [(17, 100)], "max_tokens": 900}
        async with aclosing(pipeline.chat(Job(), endless)) as chunks:
            assert (await anext(chunks)).text.startswith("!")
        server.ask("Hi", max_tokens=5, logit_bias={"17": 100})
        steps = metrics.values(BATCH_SIZE)
        assert len(steps) < 100
        assert steps[-1] == 1

        (engine,) = engines()
        engine.kill()
        until(lambda: server.http.get("/health").status_code == 503)
        assert "vLLM engine has died" in server.http.get("/health").text


@pytest.mark.parametrize("layout", ["makers", "transformers"])
async def test_qwen3_asr_equals_the_torch_engine(tiny_asr, layout):
    async def transcripts(pipeline):
        cases = [(900, {}), (20_079, {"language": "de"}), (150_123, {"prompt": "Names"})]
        windows = ((stream_of([{"audio": sound(n), "sample_rate": 16_000}]), o) for n, o in cases)
        done = await asyncio.gather(
            *(collect(pipeline.transcribe(Job(), *case)) for case in windows)
        )
        return [chunk.tokens for (chunk,) in done]

    folder = tiny_asr.folders[layout]
    reference = load_pipeline(
        Args(asr={"model": str(folder), "engine": "torch", "precision": "float32"})
    )
    with on_vllm("asr", folder) as pipeline:
        assert await transcripts(pipeline) == await transcripts(reference)


def test_qwen3_omni_sees_hears_and_speaks_as_the_torch_engine_does(tiny_omni, omni_answers):
    """Those answers are transformers', which the torch engine equals."""
    with on_vllm("omni", tiny_omni.folder, **OPTIONS) as pipeline, serving(pipeline) as server:
        for name in CONVERSATIONS:
            assert_same(ask(server, name), omni_answers[name])
        with ThreadPoolExecutor(5) as pool:
            answers = pool.map(lambda name: ask(server, name), CONVERSATIONS)
        for name, answer in zip(CONVERSATIONS, answers, strict=True):
            assert_same(answer, omni_answers[name])
        # Only the likeliest token passes this `min_p`.
        answer = ask(server, "audio", temperature=2, extra_body={"min_p": 1})
        assert_same(answer, omni_answers["audio"])
        text, audio = ask(server, "image", logit_bias={str(tiny_omni.id("7")): 100})
        assert (text, len(audio) > 0) == ("7" * TOKENS, True)


async def test_qwen3_omni_hears_a_video_as_generate_does(tiny_omni):
    cases = WITH_SOUND.values()
    expected = [reference_reply(tiny_omni, messages) for messages in cases]
    with on_vllm("omni", tiny_omni.folder, **OPTIONS) as pipeline:
        answers = await asyncio.gather(*(reply_to(pipeline, messages) for messages in cases))
        for answer, reference in zip(answers, expected, strict=True):
            assert_same(answer, reference)
        # Again, from the prefix cache, and with a thinker that dies.
        for messages, reference in zip(cases, expected, strict=True):
            thinker = Mortal(pipeline.stages["thinker"], [1])
            dying = Pipeline(pipeline.specs, {**pipeline.stages, "thinker": thinker})
            assert_same(await reply_to(dying, messages), reference)
            assert not thinker.lifetimes
        # Few tokens, whose positions are past the end of vLLM's RoPE table.
        with pytest.raises(ContextTooLong):
            await reply_to(pipeline, [said(video(frames(4, 32, 32), sound(800), fps=0.001))])
        assert_same(await reply_to(pipeline, WITH_SOUND["thinned"]), expected[-1])


async def test_qwen3_omni_bursts_of_prompts_do_not_change_a_running_reply(tiny_omni):
    async def reply(text, tokens, delay=0.0):
        await asyncio.sleep(delay)
        conversation = json.dumps({"messages": [{"role": "user", "content": text}]})
        options = {
            "conversation": conversation,
            "max_tokens": tokens,
            "sampling": {"temperature": 0},
        }
        return "".join(chunk.text for chunk in await collect(pipeline.chat(Job(), options)))

    with on_vllm("omni", tiny_omni.folder, **OPTIONS) as pipeline:
        alone = await reply("Good morning.", 60)
        for _ in range(20):
            burst = (reply(f"Request {n}", 1, 0.02) for n in range(4))
            assert (await asyncio.gather(reply("Good morning.", 60), *burst))[0] == alone


async def test_a_live_request_overtakes_those_that_wait():
    with on_vllm("llm", LLM, max_batch=1) as pipeline:
        finished, hi = [], {"messages": [{"role": "user", "content": "Hi"}]}
        options = ChatOptions(conversation=hi, max_tokens=24, ignore_eos=True)

        async def chat(priority):
            await collect(pipeline.chat(Job(priority=priority), options))
            finished.append(priority)

        await asyncio.gather(*map(chat, [Priority.BULK] * 4 + [Priority.LIVE]))
    assert finished.index(Priority.LIVE) <= 1
