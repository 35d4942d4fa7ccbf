"""SmolLM3, some of whose layers have no RoPE, on the ONNX engine."""

import pytest

from tests.engines import test_engines


@pytest.mark.parametrize("layers", [{"no_rope_layer_interval": 2}, {"no_rope_layers": [0, 1]}])
async def test_smollm3_equals_transformers(tmp_path, monkeypatch, layers):
    options = {"pad_token_id": None, "tie_word_embeddings": False, **layers}
    monkeypatch.setitem(test_engines.ARCHITECTURES, "smollm3", ("smollm3", options))
    await test_engines.test_a_batch_of_unlike_prompts_equals_transformers(
        tmp_path, "smollm3", "onnx"
    )
