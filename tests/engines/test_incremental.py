import pytest
import torch

from omni_ray.engines.torch.incremental import extend_caches
from omni_ray.engines.torch.packed import SequenceKVCache, rollback_on_error
from omni_ray.engines.torch.static_shape import StaticShapeDecoder
from omni_ray.runtime.device import Placement
from tests.engines.test_engines import tiny


@torch.inference_mode()
def test_a_batch_of_prefills_and_decodes_equals_transformers_after_a_failed_step(tmp_path):
    model = tiny("qwen3", tmp_path).model
    inputs = [torch.randn(length, 64) for length in (6, 4, 7)]
    expected = [model(inputs_embeds=rows[None]).last_hidden_state[0] for rows in inputs]
    static = StaticShapeDecoder(model, Placement(torch.device("cpu"), torch.float32), False)
    caches = [SequenceKVCache() for _ in inputs]
    extend_caches(model, static, caches[::2], [rows[:5] for rows in inputs[::2]])
    rest = [rows[cache.length :] for rows, cache in zip(inputs, caches, strict=True)]

    with pytest.raises(ZeroDivisionError), rollback_on_error(caches):
        extend_caches(model, static, caches, [-rows for rows in rest])
        raise ZeroDivisionError
    assert [cache.length for cache in caches] == [5, 0, 5]

    for ours, whole in zip(extend_caches(model, static, caches, rest), expected, strict=True):
        torch.testing.assert_close(ours, whole[-len(ours) :], atol=1e-4, rtol=0)
