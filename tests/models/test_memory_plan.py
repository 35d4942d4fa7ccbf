"""Each family's memory needs, and how a replica divides its GPU."""

import json
import shutil

import pytest

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.models import load_stage, open_models, plan_stage
from omni_ray.models.base import Model
from omni_ray.models.plan import ModelPlan, needs_of
from omni_ray.runtime import memory
from omni_ray.runtime.capacity import UNPLANNED
from omni_ray.runtime.memory import CUDA_CONTEXT, GIB
from omni_ray.stages import Runtime
from tests.support import ASR, LLM, TTS

# Qwen3-8B, whose card gives 8.19 billion parameters, 6.95 billion of them outside the embeddings.
QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151_936,
    "max_position_embeddings": 40_960,
}
ALL, LINEAR, TOKEN = 8.19e9, 6.946e9, 36 * 2 * 8 * 128 * 2
THINKER = Runtime("thinker", 1, gpus=1)


def write_llm(folder, **changes):
    """A checkpoint with no weights."""
    folder.mkdir(exist_ok=True)
    shutil.copy(Checkpoint.locate(LLM).path("tokenizer_config.json"), folder)
    (folder / "config.json").write_text(json.dumps(QWEN3_8B | changes))
    return str(folder)


def llm_needs(folder, config=None, **options):
    (model,) = open_models(Args(llm={"model": write_llm(folder, **config or {}), **options}))
    return model.memory(THINKER)


def budgets(monkeypatch, card, gpus=1, **args):
    """The `Runtime` that each of a thinker's models is loaded with."""
    monkeypatch.setattr(memory, "gpu_bytes", lambda: int(card * GIB))
    models = open_models(Args(**args))
    for model in models:
        model.load = lambda runtime: runtime
    return load_stage(models, Runtime("thinker", 1, gpus=gpus))


def quantised(**settings):
    return {"quantization_config": settings}


@pytest.mark.parametrize(
    ("config", "options", "weights", "token"),
    [
        ({}, {}, 2 * ALL, TOKEN),
        ({}, {"precision": "float32"}, 4 * ALL, 2 * TOKEN),
        ({}, {"engine_args": {"tensor_parallel_size": 2}}, ALL, TOKEN / 2),
        ({}, {"engine_args": {"tensor_parallel_size": 16}}, ALL / 8, TOKEN / 8),
        ({}, {"engine_args": {"cpu_offload_gb": 4}}, 2 * ALL - 4 * GIB, TOKEN),
        ({}, {"engine_args": {"kv_cache_dtype": "fp8"}}, 2 * ALL, TOKEN / 2),
        ({}, {"engine_args": {"quantization": "fp8"}}, 2 * ALL - LINEAR, TOKEN),
        (quantised(quant_method="fp8"), {}, 2 * ALL - LINEAR, TOKEN),
        (quantised(quant_method="fp8"), {"engine": "torch"}, 2 * ALL, TOKEN),
        (quantised(quant_method="fp8", ignored_layers=["model.layers"]), {}, 2 * ALL, TOKEN),
        (quantised(quant_method="awq", bits=4), {}, 2 * ALL - LINEAR * 11.5 / 8, TOKEN),
    ],
)
def test_an_llm_is_sized_from_its_config(tmp_path, config, options, weights, token):
    needs = llm_needs(tmp_path, config, **options)
    assert needs.weights == pytest.approx(weights, rel=1e-3)
    assert needs.stream_cache == 2048 * token
    assert 8192 * token <= needs.least_cache < 9000 * token


def test_a_nested_text_config_counts_its_sliding_windows(tmp_path):
    text = {"num_hidden_layers": 6, "num_key_value_heads": 4, "sliding_window": 1024}
    config = {"architectures": ["Gemma3ForCausalLM"], "model_type": "gemma3", "text_config": text}
    layer = 2 * 4 * 256 * 2
    assert llm_needs(tmp_path, config).stream_cache == layer * (5 * 1024 + 2048)


@pytest.mark.parametrize(
    ("config", "options"),
    [
        ({"model_type": "known_only_to_vllm"}, {}),
        (quantised(quant_method="new"), {}),
        ({}, {"engine_args": {"speculative_config": {"model": "draft"}}}),
        ({}, {"engine_args": {"max_model_len": -1}}),
    ],
)
def test_what_cannot_be_sized_is_left_to_vllm(tmp_path, monkeypatch, config, options):
    llm = {"model": write_llm(tmp_path, **config), **options}
    runtime = budgets(monkeypatch, 4, llm=llm)["chat"]
    assert (runtime.cache_bytes, runtime.gpu_memory) == (None, 1)


def test_whisper_and_an_llm_divide_a_gpu_by_need(tmp_path, monkeypatch):
    found = budgets(monkeypatch, 24, 0.9, asr=ASR, llm=write_llm(tmp_path))
    whisper, llm = found["transcribe"], found["chat"]
    assert whisper.gpu_memory < 0.1 and whisper.gpu_memory + llm.gpu_memory == pytest.approx(0.9)
    assert whisper.cache_bytes > 0 and llm.cache_bytes > 8192 * TOKEN
    assert 2 * ALL + llm.cache_bytes + whisper.cache_bytes + CUDA_CONTEXT + GIB < 0.9 * 24 * GIB


def test_a_replica_refuses_what_cannot_fit_before_it_loads(tmp_path, monkeypatch):
    reason = (
        r"thinker needs 1\d\.\d GiB \(15\.3 GiB of weights.*0\.5 of a GPU of 24\.0 GiB is 12\.0"
    )
    with pytest.raises(ConfigError, match=reason):
        budgets(monkeypatch, 24, 0.5, llm=write_llm(tmp_path))


def test_a_stage_that_lacks_only_some_working_memory_is_warned(tmp_path, monkeypatch, caplog):
    needs = llm_needs(tmp_path)
    card = (CUDA_CONTEXT + needs.weights + needs.least_cache + 0.7 * needs.working) / GIB
    assert budgets(monkeypatch, card, llm=str(tmp_path))["chat"].cache_bytes == needs.least_cache
    assert "may run out of GPU memory" in caplog.text


def test_the_configs_own_budgets_win(tmp_path, monkeypatch):
    def cache(**engine_args):
        llm = {"model": write_llm(tmp_path), "engine_args": engine_args}
        return budgets(monkeypatch, 80, 0.1, llm=llm)["chat"].cache_bytes  # beyond its share

    assert cache(kv_cache_memory_bytes=3 * GIB) == 3 * GIB
    assert 20 * GIB < cache(gpu_memory_utilization=0.5) < 40 * GIB - 2 * ALL
    with pytest.raises(ConfigError, match=r"gpu_memory_utilization of 80\.0 GiB is 8\.0 GiB"):
        cache(gpu_memory_utilization=0.1)
    with pytest.raises(ConfigError, match=r"for one context, and its kv_cache_memory_bytes is 0"):
        cache(kv_cache_memory_bytes=1000)


@pytest.mark.parametrize(
    ("key", "value"), [("gpu_memory_utilization", 90), ("kv_cache_memory_bytes", "4G")]
)
def test_a_budget_that_vllm_would_refuse_is_named(tmp_path, key, value):
    with pytest.raises(ConfigError, match=f"engine_args.{key}: Input should be"):
        llm_needs(tmp_path, engine_args={key: value})


def test_a_family_without_the_method_is_unplanned(monkeypatch):
    monkeypatch.setattr(memory, "gpu_bytes", lambda: GIB)
    (model,) = open_models(Args(llm=LLM))
    monkeypatch.setattr(type(model), "memory", Model.memory)
    plan = plan_stage([model], THINKER)
    assert (plan.models[0].cache, plan.capacity) == (None, UNPLANNED)


def test_whispers_and_pipers_weights_add_up_to_their_files():
    for model in open_models(Args(asr={"model": ASR, "precision": "float32"}, tts=TTS)):
        planned = sum(model.memory(Runtime(stage, 1)).weights for stage in model.spec.stages)
        stored = sum(model.checkpoint.path(file).stat().st_size for file in model.weight_files())
        assert planned == pytest.approx(stored, rel=0.03)


def test_every_family_knows_every_gpu_stage(tiny_asr, tiny_omni, tiny_cosy, tiny_mini, tiny_seal):
    cascade = {"asr": str(tiny_asr.folders["makers"]), "tts": str(tiny_cosy)}
    for args in (cascade, {"omni": str(tiny_omni.folder)}, {"omni": str(tiny_mini)}):
        models = open_models(Args(**args, watermark={"model": str(tiny_seal)}))
        for model in models:
            for stage in set(model.spec.stages) - set(model.cpu_stages):
                bare = model.memory(runtime := Runtime(stage, 1, gpus=1))
                assert bare.weights > 0 and (bare.stream_cache > 0 or stage == "encoder")
                assert (needs_of(model, runtime).weights > bare.weights) == (stage == "vocoder")


def test_a_duplex_thinker_is_planned_for_whole_windows(tiny_mini):
    (model,) = open_models(Args(omni={"model": str(tiny_mini), "duplex_context": 5000}))
    assert model.memory(Runtime("thinker", 1, gpus=1)).typical_stream == "5,000 tokens"


def test_cosyvoice3s_optional_cache_does_not_turn_streams_away(tiny_cosy):
    (model,) = open_models(Args(tts=str(tiny_cosy)))
    needs = model.memory(Runtime("vocoder", 1, gpus=1))
    assert ModelPlan(model, True, needs, cache=0).capacity.streams == 32
