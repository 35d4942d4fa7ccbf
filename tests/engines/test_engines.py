"""Both engines against transformers, on tiny random models of each architecture."""

import asyncio
from contextlib import aclosing

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import DecoderSpec, EngineOptions
from omni_ray.engines.factory import load_engine
from omni_ray.engines.logprobs import LogprobRecorder
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ConfigError
from omni_ray.runtime.metrics import BATCH_SIZE
from omni_ray.stages import Runtime
from tests.support import LLM, Recorder

SIZES = {
    "vocab_size": 300,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ARCHITECTURES = {
    "llama": ("llama", {"rope_parameters": LLAMA3_ROPE, "attention_bias": True}),
    "mistral": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "mixtral": ("mixtral", {"num_local_experts": 4}),
    "qwen3_moe": ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2}),
    "sliding": ("mistral", {"sliding_window": 16}),
    "gemma2": ("gemma2", {"head_dim": 16, "tie_word_embeddings": False}),
}
PROMPTS = [np.random.default_rng(n).integers(3, 300, n).tolist() for n in (1, 7, 129, 300)]


def tiny(name, folder):
    kind, options = ARCHITECTURES[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        mean, spread = (0, parameter.shape[-1] ** -0.5) if parameter.ndim > 1 else (0.8, 0.3)
        torch.nn.init.normal_(parameter, mean, spread)
    model.save_pretrained(folder)
    return model


def engine_of(name, metrics=None, cache_bytes=None, **options):
    checkpoint = Checkpoint.locate(str(name))
    runtime = Runtime("thinker", 2, metrics or Recorder(), cache_bytes=cache_bytes)
    return load_engine(
        DecoderSpec(checkpoint, checkpoint.json("config.json")), EngineOptions(**options), runtime
    )


async def tokens(engine, prompt, sampling, emitted=()):
    return [
        token async for step in engine.generate(Prompt(prompt), sampling, emitted) for token in step
    ]


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        *((name, "onnx") for name in ("llama", "mistral", "qwen2", "qwen3")),
        *((name, "torch") for name in ("llama", "qwen2", "qwen3", "mixtral", "qwen3_moe")),
        ("sliding", None),
        ("gemma2", None),
    ],
)
async def test_a_batch_of_unlike_prompts_equals_transformers(tmp_path, name, engine):
    model = tiny(name, tmp_path)
    engine = engine_of(tmp_path, engine=engine, precision="float32")
    greedy = Sampling(max_tokens=20, temperature=0, repetition_penalty=3)
    ours = await asyncio.gather(*(tokens(engine, prompt, greedy) for prompt in PROMPTS))
    for prompt, output in zip(PROMPTS, ours, strict=True):
        options = {"max_new_tokens": 20, "repetition_penalty": 3.0, "eos_token_id": None}
        assert output == model.generate(torch.tensor([prompt]), **options)[0, -20:].tolist()
        assert len(set(output)) > 5


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_a_missing_tensor_is_fatal(tmp_path, engine):
    tiny("llama", tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    del tensors["model.layers.1.self_attn.k_proj.bias"]
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(ConfigError, match=r"lacks the tensor model.layers.1.self_attn.k_proj.bias"):
        engine_of(tmp_path, engine=engine)


def test_a_named_engine_is_never_swapped_for_another(tmp_path):
    tiny("gemma2", tmp_path)
    with pytest.raises(ConfigError, match="the onnx engine cannot run"):
        engine_of(tmp_path, engine="onnx")


async def test_a_sampled_stream_resumes_exactly(tmp_path):
    tiny("llama", tmp_path)
    engine, sampling = engine_of(tmp_path, precision="float32"), Sampling(max_tokens=30, seed=5)
    whole = await tokens(engine, PROMPTS[1], sampling)
    for cut in (1, 17, 30):
        assert await tokens(engine, PROMPTS[1], sampling, whole[:cut]) == whole[cut:]


@pytest.mark.parametrize("engine", ["onnx", "torch"])
async def test_int8_picks_what_float32_finds_likely(engine):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder := whole_checkpoint())
    prompt = tokenizer.encode("The three largest cities in Europe are")
    output = await tokens(engine_of(LLM, engine=engine), prompt, Sampling(24, temperature=0))
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    logits = model(torch.tensor([prompt + output])).logits[0, len(prompt) - 1 : -1].detach()
    shortfall = logits.max(dim=1).values - logits[range(24), output]
    assert shortfall.mean() < 0.1


async def test_four_bits_give_what_transformers_does_with_weights_that_fit_them(tmp_path):
    model = tiny("qwen2", tmp_path)
    for name, weight in model.model.layers.named_parameters():
        if name.endswith("proj.weight"):
            levels = torch.randint(-8, 8, weight.shape)
            levels[:, ::64] = -8  # each block's largest
            weight.data = levels * torch.tensor([0.02, -0.03]).repeat(len(weight) // 2)[:, None]
    model.save_pretrained(tmp_path)
    engine = engine_of(tmp_path, weight_bits=4)
    output = await tokens(engine, PROMPTS[1], Sampling(24, seed=1))
    ours = Sampling(24, seed=1, logprobs=LogprobRecorder(0))
    assert await tokens(engine, PROMPTS[1], ours, output[:1]) == output[1:]
    logits = model(torch.tensor([PROMPTS[1] + output])).logits[0, len(PROMPTS[1]) : -1].detach()
    expected = logits.log_softmax(dim=1)[range(23), output[1:]]
    logprobs = [scores.logprob for scores in ours.logprobs.scores.values()]
    np.testing.assert_allclose(logprobs, expected, atol=0.1)


def test_four_bits_are_never_ignored(tmp_path):
    for others in ({"engine": "torch"}, {"precision": "float32"}, {"engine_args": {"seed": 1}}):
        with pytest.raises(ValueError, match="weight_bits 4 is for the onnx engine"):
            EngineOptions(weight_bits=4, **others)
    tiny("gemma2", tmp_path)
    with pytest.raises(ConfigError, match="the onnx engine cannot run"):
        engine_of(tmp_path, weight_bits=4)


def whole_checkpoint():
    return Checkpoint.locate(LLM).gather(["model.safetensors", "tokenizer.json"])


async def test_requests_join_and_leave_a_batch_without_changing_one_another():
    metrics = Recorder()
    engine = engine_of(LLM, metrics)
    samplings = [Sampling(max_tokens=12, seed=seed) for seed in (1, 2, 3)]
    alone = [await tokens(engine, PROMPTS[1], sampling) for sampling in samplings]
    assert len({tuple(output) for output in alone}) == 3

    async with aclosing(engine.generate(Prompt(PROMPTS[2]), Sampling(max_tokens=5000))) as running:
        await anext(running)
        joined = [asyncio.create_task(tokens(engine, PROMPTS[1], s)) for s in samplings]
        with pytest.raises(IndexError):
            await tokens(engine, PROMPTS[0], Sampling(5, logit_bias={10**6: 1}))
    assert await asyncio.gather(*joined) == alone
    assert max(metrics.values(BATCH_SIZE)) >= 3
