"""Kokoro's choice of execution provider, with a mock in place of onnxruntime's GPU build."""

import pytest

from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.models import load_stage, open_models
from omni_ray.runtime.onnx_session import CUDA
from omni_ray.stages import Runtime
from tests.kokoro import kokoro_folder
from tests.models.test_piper_gpu import CPU, install

pytestmark = pytest.mark.heavy


def load(stage):
    return load_stage(open_models(Args(tts=str(kokoro_folder()))), Runtime(stage, 1, gpus=0.5))


@pytest.mark.parametrize(("stage", "sessions"), [("talker", 2), ("vocoder", 3)])
def test_a_stage_with_a_gpu_uses_the_installed_provider(monkeypatch, stage, sessions):
    asked = install(monkeypatch, CUDA)
    load(stage)
    assert asked == [[CUDA, CPU]] * sessions


def test_without_a_provider_a_gpu_is_refused(monkeypatch):
    install(monkeypatch, "AzureExecutionProvider")
    with pytest.raises(ConfigError, match=r"vocoder has a GPU, but .* only the CPU"):
        load("vocoder")
