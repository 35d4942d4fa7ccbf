"""Other kinds of checkpoint, in the environment that has vLLM and compressed-tensors."""

import json

import pytest
import torch
from compressed_tensors.quantization import QuantizationArgs
from compressed_tensors.quantization.lifecycle.forward import dequantize
from transformers import AutoModelForImageTextToText, AutoTokenizer

from omni_ray.pipeline import Job
from omni_ray.weights.fp8 import dequantise
from tests.engines.vllm.test_engine import on_vllm
from tests.models.test_reasoning import without_voice
from tests.models.test_vision_llms import QUESTION, answer_of, write_vision_llm
from tests.scripted import collect
from tests.support import serving
from tests.weights.quantised import BLOCK, quantise

pytestmark = pytest.mark.timeout(1200)


@pytest.mark.smoke
@pytest.mark.parametrize("strategy", ["tensor", "channel", "block"])
def test_fp8_is_dequantised_as_compressed_tensors_does(strategy):
    block = BLOCK if strategy == "block" else None
    weight, scale, _ = quantise(torch.randn(64, 100), strategy.replace("channel", "row"))
    scheme = QuantizationArgs(num_bits=8, type="float", strategy=strategy, block_structure=block)
    expected = dequantize(weight, scale, args=scheme, dtype=torch.float32)
    assert torch.equal(dequantise(weight, scale, block), expected)


def test_gemma_3s_text_model_equals_transformers(tmp_path):
    expected = write_vision_llm("gemma3", tmp_path)
    with on_vllm("llm", tmp_path) as pipeline:
        assert answer_of(pipeline) == expected


async def test_qwen3_5s_text_model_agrees_with_transformers(tmp_path):
    """vLLM's linear attention on a CPU is only in bfloat16, in which a near tie may differ."""
    write_vision_llm("qwen3_5", tmp_path)
    messages = [{"role": "user", "content": QUESTION}]
    options = {"conversation": json.dumps({"messages": messages}), "max_tokens": 16}
    with on_vllm("llm", tmp_path, precision="bfloat16") as pipeline:
        chunks = await collect(pipeline.chat(Job(), options | {"sampling": {"temperature": 0}}))
    tokens = [token for chunk in chunks for token in chunk.tokens]
    prompt = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(messages)["input_ids"]
    model = AutoModelForImageTextToText.from_pretrained(tmp_path)
    logits = model(torch.tensor([prompt + tokens[:-1]])).logits[0, -16:]
    assert (logits.amax(1) - logits[range(16), tokens]).max() < 0.1 * logits.std()


def test_qwen3_omni_loads_without_a_talker(tiny_omni, omni_answers, tmp_path):
    folder = without_voice(tiny_omni.folder, tmp_path / "omni", enable_audio_output=False)
    with on_vllm("omni", folder) as pipeline, serving(pipeline) as server:
        (answer,) = server.ask("Good morning.", temperature=0, max_tokens=6).choices
    assert answer.message.content == omni_answers["text"][0]
