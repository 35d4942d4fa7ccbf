"""`FusedAttention`'s padding and `scored`, which only a caller's own dense graph reaches."""

import numpy as np
import pytest
import torch

from omni_ray.engines.onnx.graph import new_graph
from omni_ray.engines.onnx.kv_cache import BatchKVCache
from omni_ray.engines.onnx.steps import DecoderSession, FusedAttention

HEADS, HEAD_SIZE, TOKENS = 2, 16, 7
WIDTH = HEADS * HEAD_SIZE


@pytest.mark.parametrize("even", [False, True])
def test_prefill_and_then_decode_attend_as_torch_does(even):
    cache = BatchKVCache(2, HEADS, HEAD_SIZE)
    attention = FusedAttention("own", cache, HEADS, even=even)
    with new_graph(int8=False) as graph:
        last = attention.scored(graph, attention.add_to(graph, 0, ["x", "x", "x"]))
        inputs = {"x": (np.float32, ["rows", "tokens", WIDTH])}
        session = DecoderSession(graph, [attention], inputs, {"last": last}, threads=1)
    x = np.random.default_rng(0).standard_normal((1, TOKENS, WIDTH), np.float32)
    heads = torch.from_numpy(x).view(TOKENS, HEADS, HEAD_SIZE).transpose(0, 1)
    attended = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    expected = attended.transpose(0, 1).reshape(TOKENS, WIDTH).numpy()

    for start, end in ((0, 4), (4, 5), (5, TOKENS)):
        (result,) = session.run("request", [end - start], {"x": x[:, start:end]})
        np.testing.assert_allclose(result[0], expected[end - 1], atol=1e-5)
    assert cache.lengths == [TOKENS]
