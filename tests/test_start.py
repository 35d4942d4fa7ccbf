"""A start from the cache imports no library that takes seconds and is not needed to serve."""

import subprocess
import sys

import numpy as np
import pytest
from transformers.audio_utils import mel_filter_bank

from omni_ray.media.mel import mel_filters
from tests.support import ASR, LLM

SECOND_START = """
import sys
from omni_ray.config import Args
from omni_ray.models import load_stage, open_models
from omni_ray.runtime import Runtime

models = open_models(Args(asr=sys.argv[1], llm=sys.argv[2]))
load_stage(models, Runtime("encoder", 1))
assert "transformers" not in sys.modules
load_stage(models, Runtime("thinker", 1))
assert "torch" not in sys.modules
"""


@pytest.mark.usefixtures("pipeline")  # the first start
def test_only_the_thinker_imports_transformers_and_none_imports_torch():
    subprocess.run([sys.executable, "-c", SECOND_START, ASR, LLM], check=True)


@pytest.mark.parametrize("bins", [80, 128])
def test_the_mel_filters_are_those_of_transformers(bins):
    expected = mel_filter_bank(201, bins, 0, 8000, 16_000, "slaney", "slaney")
    np.testing.assert_allclose(mel_filters(bins), expected, atol=1e-8)
