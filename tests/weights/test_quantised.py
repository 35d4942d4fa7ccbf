"""FP8 checkpoints load with their scales, and every other quantisation is refused by name."""

import json

import numpy as np
import pytest
import torch
import transformers
from transformers.integrations.finegrained_fp8 import Fp8Dequantize

from deployments.launch.preflight import prepare
from omni_ray.checkpoint import SHARD_INDEX, Checkpoint
from omni_ray.config import Args
from omni_ray.engines.base import DecoderSpec
from omni_ray.engines.sampling import Sampling
from omni_ray.engines.torch.loading import load_causal_lm
from omni_ray.errors import ConfigError
from omni_ray.in_process import load_pipeline
from omni_ray.models import open_models
from omni_ray.models.plan import StagePlan
from omni_ray.runtime import Runtime
from omni_ray.weights.fp8 import dequantise
from omni_ray.weights.modules import load_module
from omni_ray.weights.safetensors import Weights
from tests.engines.test_engines import PROMPTS, engine_of, tiny, tokens
from tests.support import serving
from tests.tiny.requests import OPTIONS, ask
from tests.weights import quantised
from tests.weights.quantised import FP8, SCHEMES, compressed_tensors, describe, write_fp8
from tests.weights.test_strict_loading import CPU, TENSORS, build, from_pickle, from_safetensors


def on_torch(folder):
    checkpoint = Checkpoint.locate(str(folder))
    return load_causal_lm(DecoderSpec(checkpoint, checkpoint.json("config.json")), CPU)


@pytest.mark.parametrize(
    ("name", "scheme"),
    [*(("qwen3_moe", scheme) for scheme in SCHEMES), ("mixtral", "blocks"), ("gemma2", "fbgemm")],
)
def test_fp8_on_torch_equals_transformers_on_the_same_values(tmp_path, name, scheme):
    tiny(name, tmp_path / "source")
    fp8, plain = write_fp8(tmp_path / "source", tmp_path, scheme)
    reference = transformers.AutoModelForCausalLM.from_pretrained(plain)
    torch.testing.assert_close(on_torch(fp8).state_dict(), reference.state_dict(), rtol=0, atol=0)


async def test_fp8_on_onnx_equals_the_same_values_in_float32(tmp_path):
    tiny("qwen2", tmp_path / "source")
    folders = write_fp8(tmp_path / "source", tmp_path, "blocks", chosen=lambda name: True)
    greedy = Sampling(max_tokens=12, temperature=0, repetition_penalty=3)
    engines = [engine_of(folder, engine="onnx", precision="float32") for folder in folders]
    ours, expected = [await tokens(engine, PROMPTS[1], greedy) for engine in engines]
    assert ours == expected
    ours, expected = (
        Weights(Checkpoint.locate(str(folder))).sliced("model.embed_tokens.weight")
        for folder in folders
    )
    assert ours.get_shape() == expected.get_shape()
    np.testing.assert_array_equal(ours[20:30], expected[20:30])


@pytest.mark.slow
def test_qwen3_omni_in_fp8_says_what_the_same_values_in_float32_do(tiny_omni, tmp_path):
    def chosen(name):
        return ".layers." in name or name == "thinker.model.embed_tokens.weight"

    answers = []
    for folder in write_fp8(tiny_omni.folder, tmp_path, "blocks", chosen):
        with serving(load_pipeline(Args(omni={"model": str(folder), **OPTIONS}))) as server:
            answers.append(ask(server, "image", max_tokens=2))
    np.testing.assert_equal(*answers)


@pytest.mark.parametrize("shape", [(256, 384), (3, 128, 256)])
def test_blocks_are_dequantised_as_transformers_does(shape):
    weight = torch.randn(shape).mul(100).clamp(-448, 448).to(FP8)
    scale = torch.rand(*shape[:-2], shape[-2] // 128, shape[-1] // 128)
    theirs = Fp8Dequantize(None).convert({"weight$": [weight], "weight_scale_inv": [scale]})
    assert torch.equal(dequantise(weight, scale, (128, 128)), theirs["weight"])


def test_fp8_scales_are_not_unexpected_tensors(tmp_path):
    extras = {"weight": TENSORS["layer.weight"].to(FP8), "input_scale": torch.ones(())}
    extras["weight_scale"] = torch.tensor([1.0, 2, 3])
    module = from_safetensors(tmp_path, TENSORS | {f"layer.{k}": v for k, v in extras.items()})
    assert module.layer.weight.tolist() == [[0, 1], [4, 6], [12, 15]]


def ones(dtype=torch.float32, shape=(3, 2)):
    return torch.ones(shape).to(dtype)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"weight": ones(FP8)}, "it is F8_E4M3 with no scales"),
        ({"weight": ones(torch.int8)}, "it is I8"),
        ({"weight": ones(torch.int8), "weight_scale": ones(shape=(3, 1))}, "it is I8"),
        ({"weight": ones(), "weight_scale": ones(shape=())}, "has a scale, but is not FP8"),
        ({"weight": ones(FP8), "weight_scale": ones(shape=(2, 1))}, r"\[2, 1\] do not fit"),
        ({"weight": ones(FP8), "weight_scale": ones(torch.uint8)}, "its scales are integers"),
        ({"qweight": ones(torch.int32), "scales": ones()}, "with GPTQ or AWQ"),
        ({"weight": ones(torch.uint8, (3, 1)), "weight.absmax": ones()}, "with bitsandbytes"),
        ({"weight": ones(torch.uint8, (3, 1)), "weight_scale_2": ones()}, "with NVFP4"),
        ({"weight": ones(FP8), "weight_scale": ones(), "pre_quant_scale": ones()}, "smoothed"),
    ],
)
def test_a_quantised_tensor_that_no_config_mentions_is_refused(tmp_path, layer, message):
    tensors = {"layer.bias": torch.ones(3)} | {f"layer.{k}": v for k, v in layer.items()}
    with pytest.raises(ConfigError, match=message):
        from_safetensors(tmp_path, tensors)
    weights = Weights(Checkpoint.locate(str(tmp_path)))
    for read in (weights.__getitem__, weights.sliced):
        with pytest.raises(ConfigError, match=message):
            read("layer.weight")


@pytest.mark.parametrize("dtype", [FP8, torch.int8])
def test_a_stray_tensor_is_refused_by_the_other_loaders(tmp_path, dtype):
    with pytest.raises(ConfigError, match=r"layer\.weight cannot be read"):
        from_pickle(tmp_path, TENSORS | {"layer.weight": ones(dtype)})
    tiny("gemma2", source := tmp_path / "source")
    tensors, name = quantised.read_tensors(source), "model.layers.1.mlp.up_proj.weight"
    folder = quantised.copy_with(source, tmp_path / "x", tensors | {name: tensors[name].to(dtype)})
    with pytest.raises(ConfigError, match=f"{name} cannot be read"):
        on_torch(folder)


def test_fp8_that_is_part_of_another_method_is_refused(tmp_path):
    from_safetensors(tmp_path, TENSORS | {"layer.weight": ones(FP8), "layer.weight_scale": ones()})
    (tmp_path / "config.json").write_text("{}")
    describe(tmp_path, compressed_tensors() | {"transform_config": {"config_groups": {"u": {}}}})
    with pytest.raises(ConfigError, match="FP8 and rotated weights"):
        load_module(build, Checkpoint.locate(str(tmp_path)), {}, CPU)


@pytest.fixture
def unfetched(tmp_path):
    """A chat LLM with no weights, so that whatever is refused is refused without them."""
    (tmp_path / "config.json").write_text('{"architectures": ["LlamaForCausalLM"]}')
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    return tmp_path


def check(gpus=0, **args):
    return StagePlan.of(open_models(Args(**args)), Runtime("thinker", 1, gpus=gpus))


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"quant_method": "gptq", "bits": 4}, "GPTQ"),
        ({"quant_method": "awq"}, "AWQ"),
        ({"load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "mxfp4"}, "MXFP4"),
        ({"quant_method": "novel"}, "novel"),
        ({"quantization": {"quant_algo": "NVFP4"}}, "ModelOpt NVFP4"),
        (compressed_tensors(type="int", num_bits=4), "compressed-tensors INT4"),
        (compressed_tensors(num_bits=4, strategy="tensor_group"), "compressed-tensors NVFP4"),
        (compressed_tensors(strategy="group", group_size=32), "compressed-tensors MXFP8"),
    ],
)
def test_other_methods_are_refused_by_name_unless_on_vllm(unfetched, settings, name):
    describe(unfetched, settings)
    for gpus, options in [(0, {}), (1, {"engine": "torch"})]:
        with pytest.raises(ConfigError, match=f"is quantised with {name}, which only vLLM"):
            check(gpus, llm={"model": str(unfetched), **options})
    assert check(gpus=1, llm=str(unfetched)).models


def test_serve_refuses_before_it_looks_for_weights(unfetched):
    describe(unfetched, {"quant_method": "gptq", "bits": 4})
    application = {"import_path": "deployments.app:build", "args": {"llm": str(unfetched)}}
    http = {"host": "127.0.0.1", "port": 0}
    with pytest.raises(ConfigError, match="is quantised with GPTQ"):
        prepare({"applications": [application], "http_options": http})


def test_the_plan_counts_modelopts_own_file(tmp_path):
    tiny("llama", tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}")
    (plain,) = check(gpus=1, llm=str(tmp_path)).known
    describe(tmp_path, SCHEMES["modelopt"][0])
    (fp8,) = check(gpus=1, llm=str(tmp_path)).known
    layers = 2 * (2 * 64 * 64 + 2 * 64 * 32 + 3 * 64 * 128)
    assert plain.weights - fp8.weights == layers


def test_mlx_is_refused_everywhere(unfetched):
    quantised.edit_config(unfetched, quantization={"group_size": 64, "bits": 4})
    with pytest.raises(ConfigError, match="quantised with MLX"):
        check(gpus=1, llm=str(unfetched))


@pytest.mark.parametrize("settings", ["fp8", {"quant_method": "fp8", "weight_block_size": [0]}])
def test_a_malformed_quantisation_config_is_a_config_error(unfetched, settings):
    quantised.edit_config(unfetched, quantization_config=settings)
    with pytest.raises(ConfigError, match="cannot read the quantisation config"):
        check(llm=str(unfetched))


def test_only_the_part_on_vllm_may_be_in_another_format(tiny_omni, tmp_path):
    folder = quantised.copy_with(tiny_omni.folder, tmp_path / "omni", {})
    describe(folder, {"quant_method": "awq", "bits": 4})
    shards = {"thinker.model.layers.0.self_attn.q_proj.qweight": "absent.safetensors"}
    (folder / SHARD_INDEX).write_text(json.dumps({"weight_map": shards}))
    assert check(gpus=1, omni=str(folder)).models
    shards["talker.model.layers.0.self_attn.q_proj.qweight"] = "absent.safetensors"
    (folder / SHARD_INDEX).write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(ConfigError, match=r"AWQ in a part that vLLM does not run \(talker\."):
        check(gpus=1, omni=str(folder))


def test_gguf_gets_a_hint(tmp_path):
    (file := tmp_path / "model-Q4_K_M.gguf").touch()
    for model in (tmp_path, file):
        with pytest.raises(ConfigError, match=r"GGUF is llama\.cpp's format"):
            open_models(Args(llm=str(model)))
    with pytest.raises(ConfigError, match=r"GGUF is llama\.cpp's format"):
        Checkpoint.locate(str(tmp_path)).safetensors()
