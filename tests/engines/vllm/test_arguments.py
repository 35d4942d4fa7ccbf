"""What vLLM is started with. No engine is started."""

import pytest
import torch
from safetensors.torch import save_file

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.vllm import arguments
from omni_ray.errors import ConfigError
from omni_ray.runtime import Runtime

pytestmark = pytest.mark.smoke
MEMORY = ("kv_cache_memory_bytes", "gpu_memory_utilization")


@pytest.fixture
def started_with(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    save_file({"layer.weight": torch.ones(2, 2)}, tmp_path / "model.safetensors")

    def started_with(engine_args=None, cache_bytes=None, **decoder):
        runtime = Runtime("thinker", 1, gpus=0.5, gpu_memory=0.5, cache_bytes=cache_bytes)
        spec = DecoderSpec(Checkpoint.locate(str(tmp_path)), {}, **decoder)
        options = EngineOptions(engine_args=engine_args or {})
        return arguments.engine_arguments(spec, options, runtime)

    return started_with


@pytest.mark.parametrize(
    ("engine_args", "cache_bytes", "expected"),
    [
        ({}, None, [None, 0.45]),
        ({}, 2**30, [2**30, 0.01]),
        ({"tensor_parallel_size": 2}, 2**30, [2**30, 0.01]),
        ({"gpu_memory_utilization": 0.3}, 2**30, [None, 0.3]),
        ({"kv_cache_memory_bytes": 5}, 2**30, [5, 0.45]),
    ],
)
def test_the_plan_sizes_the_cache_unless_the_config_does(
    started_with, engine_args, cache_bytes, expected
):
    assert list(map(started_with(engine_args, cache_bytes).get, MEMORY)) == expected


def test_only_mrope_on_cuda_keeps_its_own_kernel(started_with, monkeypatch):
    assert "compilation_config" not in started_with(mrope=True)
    monkeypatch.setattr(arguments.current_platform, "is_cuda", lambda: True)
    assert "compilation_config" not in started_with()
    merged = started_with({"compilation_config": {"cudagraph_mode": "FULL"}}, mrope=True)
    expected = {"custom_ops": ["+rotary_embedding"], "cudagraph_mode": "FULL"}
    assert merged["compilation_config"] == expected


@pytest.mark.parametrize(
    "given", [{"pipeline_parallel_size": 2}, {"speculative_config": {"method": "ngram"}}]
)
def test_what_would_hide_the_hidden_states_is_refused(started_with, given):
    with pytest.raises(ConfigError, match=f"cannot be had with {next(iter(given))}"):
        started_with(given, state_layer=3)
    assert given.items() <= started_with(given).items()


def test_a_quantised_tensor_that_no_config_describes_is_refused(started_with, tmp_path):
    weight = torch.ones(2, 2).to(torch.float8_e4m3fn)
    save_file({"layer.weight": weight}, tmp_path / "model.safetensors")
    with pytest.raises(ConfigError, match=r"layer\.weight is quantised"):
        started_with()


def test_a_quantisation_config_in_its_own_file_is_fetched(started_with, tmp_path, monkeypatch):
    (tmp_path / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    (tmp_path / "quantize_config.json").write_text("{}")
    fetched, path = [], Checkpoint.path
    monkeypatch.setattr(Checkpoint, "path", lambda it, file: fetched.append(file) or path(it, file))
    started_with()
    assert {"hf_quant_config.json", "quantize_config.json"} <= set(fetched)
