"""Other kinds of checkpoint, in the environment that has vLLM and compressed-tensors."""

import pytest
import torch
from compressed_tensors.quantization import QuantizationArgs
from compressed_tensors.quantization.lifecycle.forward import dequantize

from omni_ray.weights.fp8 import dequantise
from tests.engines.vllm.test_engine import on_vllm
from tests.models.test_reasoning import without_voice
from tests.models.test_vision_llms import answer_of, write_vision_llm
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


@pytest.mark.parametrize("kind", ["gemma3", "qwen3_5"])
def test_a_vision_llms_text_model_equals_transformers(tmp_path, kind):
    expected = write_vision_llm(kind, tmp_path)
    with on_vllm("llm", tmp_path) as pipeline:
        assert answer_of(pipeline) == expected


def test_qwen3_omni_loads_without_a_talker(tiny_omni, omni_answers, tmp_path):
    folder = without_voice(tiny_omni.folder, tmp_path / "omni", enable_audio_output=False)
    with on_vllm("omni", folder) as pipeline, serving(pipeline) as server:
        (answer,) = server.ask("Good morning.", temperature=0, max_tokens=6).choices
    assert answer.message.content == omni_answers["text"][0]
