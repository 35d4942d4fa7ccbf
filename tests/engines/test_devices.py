"""What can be shown of GPU placement without a GPU."""

from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from deployments.app import build
from omni_ray.config import Args
from omni_ray.errors import ConfigError, StageFailed
from omni_ray.in_process import LocalStage
from omni_ray.models import load_stage, open_models
from omni_ray.runtime.device import open_gpu
from omni_ray.stages import Runtime
from tests.support import ASR, LLM

TWO = {"model": LLM, "engine_args": {"tensor_parallel_size": 2}}


def test_tensor_parallelism_reserves_its_gpus():
    stages = build({"asr": ASR, "llm": TWO})._bound_deployment.init_args[2]
    gpus = {
        name: app._bound_deployment.ray_actor_options["num_gpus"] for name, app in stages.items()
    }
    assert gpus == {"encoder": 0, "thinker": 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"install omni-ray\[vllm\], or set `engine: torch`"),
        (TWO, "ask for 2 GPUs, and the thinker's `num_gpus` is 1"),
        ({"engine": "onnx"}, "it runs only on the CPU"),
        ({"engine": "torch", "precision": "int8"}, "int8 is for the CPU"),
        ({"engine": "torch"}, "has a GPU, but this torch cannot use one"),
    ],
)
def test_a_thinker_with_a_gpu_never_falls_back_to_the_cpu(monkeypatch, options, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ConfigError, match=message):
        load_stage(open_models(Args(llm={"model": LLM, **options})), Runtime("thinker", 1, gpus=1))


@pytest.mark.parametrize(("gpus", "share"), [(1, 0.5), (0.5, 0.25), (2, 0.5)])
def test_qwen3_asr_and_an_llm_divide_the_thinkers_gpu(tiny_asr, gpus, share):
    models = open_models(Args(asr=str(tiny_asr.folders["makers"]), llm=LLM))
    for model in models:
        model.load = lambda runtime: runtime
    runtime = Runtime("thinker", 1, gpus=gpus)
    assert list(load_stage(models, runtime).values()) == [replace(runtime, gpu_memory=share)] * 2


def test_a_gpu_that_no_model_can_use_is_refused():
    with pytest.raises(ConfigError, match=r"encoder has a GPU, but .*whisper.* only the CPU"):
        load_stage(
            open_models(Args(asr={"model": ASR, "engine": "onnx"})), Runtime("encoder", 1, gpus=1)
        )


async def test_a_lost_cuda_context_makes_the_replica_unhealthy(monkeypatch):
    stream = Mock()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "default_stream", lambda: stream)
    runtime = Runtime("talker", 1, gpus=1)
    open_gpu(replace(runtime, threads=2))  # as `load_stage` gives each model a copy
    stage = LocalStage(runtime, {})
    assert (await stage.health())["gpus"] == 1

    stream.query.side_effect = torch.AcceleratorError("CUDA error: illegal memory access\nMore")
    with pytest.raises(StageFailed, match=r"GPU has failed: CUDA error: illegal memory access$"):
        await stage.health()
