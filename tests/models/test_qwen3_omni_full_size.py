"""Qwen3-Omni-30B-A3B-Instruct on the meta device, with the sizes that `make gpu-check` uses."""

from collections import Counter

import pytest
from transformers import Qwen3OmniMoeConfig, Qwen3OmniMoeForConditionalGeneration

from benchmarks.gpu_check.checkpoints.qwen3_omni import settings
from omni_ray.models.qwen3_omni import modules
from omni_ray.stages import STAGES
from omni_ray.weights.modules import skeleton, stored_parts

SIZES = settings("full", lambda token: 0)


def stored(module, prefix=""):
    parts = (part for pair in module.named_parameters() for part in stored_parts(*pair))
    return {prefix + name: tensor.numel() for name, tensor in parts}


def test_qwen3_omni_every_real_tensor_belongs_to_exactly_one_stage():
    config = Qwen3OmniMoeConfig(**SIZES)
    real = stored(skeleton(lambda: Qwen3OmniMoeForConditionalGeneration(config)))
    assert (len(real), sum(real.values())) == (28_010, 35_259_818_545)  # as in the checkpoint
    parts = [
        stored(skeleton(lambda stage=stage: modules.build(stage, config)), modules.PREFIXES[stage])
        for stage in STAGES
    ]
    assert Counter(name for part in parts for name in part) == dict.fromkeys(real, 1)
    billions = [sum(part.values()) / 1e9 for part in parts]
    assert billions == pytest.approx([1.19, 30.53, 3.32, 0.22], abs=0.01)
