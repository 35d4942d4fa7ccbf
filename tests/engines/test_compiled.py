"""Compiled steps against transformers. Every graph is whole, or its compilation raises.

CI runs the traced graphs as they are. `make test-compile` also has Inductor build them.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.models import open_models
from omni_ray.stages import Runtime
from tests.engines.test_engines import PROMPTS, engine_of, tiny, tokens
from tests.models.test_qwen3_omni import args
from tests.support import serving
from tests.tiny.requests import CONVERSATIONS, ask, assert_same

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


def test_the_vocoder_stays_eager_on_rocm(tiny_omni, graphs, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    open_models(args(tiny_omni.folder, compile=True))[0].load(Runtime("vocoder", 1))
    assert graphs.frame_count == 0


def test_an_architecture_that_cannot_be_compiled_says_so(tmp_path):
    tiny("gemma2", tmp_path)
    with pytest.raises(ConfigError, match="compiles only llama"):
        engine_of(tmp_path, compile=True)
