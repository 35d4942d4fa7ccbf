"""Compiled steps against transformers. Every graph is whole, or its compilation raises.

CI runs the traced graphs as they are. `make test-compile` also has Inductor build them.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from omni_ray.config import Args
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.models import open_models
from omni_ray.stages import Runtime
from tests.engines.test_engines import PROMPTS, engine_of, tiny, tokens
from tests.models.test_cosyvoice3 import say
from tests.models.test_minicpm_o import chat, text_of
from tests.models.test_minicpm_o_duplex import converse, units
from tests.models.test_qwen3_omni import args
from tests.scripted import joined
from tests.support import serving
from tests.tiny.minicpm_o import MINI_OPTIONS
from tests.tiny.requests import CONVERSATIONS, ask, assert_same

pytestmark = pytest.mark.heavy
SLOW = [pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(params=["aot_eager", pytest.param("inductor", marks=SLOW)])
def graphs(request):
    counter = CompileCounterWithBackend(request.param)
    with torch.compiler.set_stance(force_backend=counter):
        yield counter
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["qwen3_moe", "sliding"])
async def test_one_graph_serves_every_batch_and_length(tmp_path, graphs, name):
    tiny(name, tmp_path)
    options = {"engine": "torch", "precision": "float32"}
    eager, compiled = (engine_of(tmp_path, compile=on, **options) for on in (False, True))
    assert graphs.frame_count == 1
    # More tokens than the first pool holds, and then its slots again.
    for prompts in (PROMPTS + [PROMPTS[3]] * 3, PROMPTS[1:2]):
        sampling = Sampling(max_tokens=40, temperature=0, repetition_penalty=3)
        expected, outputs = [
            await asyncio.gather(*(tokens(engine, prompt, sampling) for prompt in prompts))
            for engine in (eager, compiled)
        ]
        assert outputs == expected
    assert graphs.frame_count == 1


def test_qwen3_omni_compiles_at_start_and_equals_generate(tiny_omni, omni_answers, graphs):
    pipeline = load_pipeline(args(tiny_omni.folder, compile=True))
    # The thinker, the talker, the predictor, and the vocoder's 2 steps and 3 convolution lengths.
    assert graphs.frame_count == 8
    with serving(pipeline) as server, ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(lambda name: ask(server, name), CONVERSATIONS))
    for name, answer in zip(CONVERSATIONS, answers, strict=True):
        assert_same(answer, omni_answers[name])
    assert graphs.frame_count == 8


async def test_cosyvoice3_compiles_at_start_and_equals_eager(tiny_cosy, cosy, graphs):
    compiled = load_pipeline(Args(tts={"model": str(tiny_cosy), "compile": True}))
    warm = graphs.frame_count

    async def run(pipeline):
        lines = [say(pipeline, "Good morning to you.", seed=n, live=n > 0) for n in range(4)]
        return [audio.tobytes() for audio in await asyncio.gather(*lines)]

    assert await run(compiled) == await run(cosy)
    assert graphs.frame_count == warm > 0


async def test_minicpm_o_compiles_at_start_and_equals_eager(tiny_mini, mini, graphs):
    compiled = load_pipeline(Args(omni={"model": str(tiny_mini), "compile": True, **MINI_OPTIONS}))
    warm = graphs.frame_count

    async def run(pipeline):
        results = await asyncio.gather(
            chat(pipeline), *(converse(pipeline, units(n)) for n in (5, 16))
        )
        return [(text_of(text), joined(audio).tobytes()) for text, audio in results]

    assert await run(compiled) == await run(mini)
    assert graphs.frame_count == warm > 0


def test_the_vocoder_stays_eager_on_rocm(tiny_omni, graphs, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    open_models(args(tiny_omni.folder, compile=True))[0].load(Runtime("vocoder", 1))
    assert graphs.frame_count == 0


def test_an_architecture_that_cannot_be_compiled_says_so(tmp_path):
    tiny("gemma2", tmp_path)
    with pytest.raises(ConfigError, match="compiles only llama"):
        engine_of(tmp_path, compile=True)
