"""Piper's choice of execution provider, with a mock in place of onnxruntime's GPU builds."""

import onnxruntime as ort
import pytest

from omni_ray.config import Args
from omni_ray.errors import ConfigError
from omni_ray.models import load_stage, open_models
from omni_ray.runtime.onnx_session import GPU_PROVIDERS
from omni_ray.stages import Runtime
from tests.support import TTS

CPU = "CPUExecutionProvider"


def install(monkeypatch, provider, starts=True):
    """Returns a list of each session's providers. The sessions really run on the CPU."""
    asked = []

    class Session(ort.InferenceSession):
        def __init__(self, model, options, providers):
            super().__init__(model, options, providers=[CPU])
            self._names = [each if isinstance(each, str) else each[0] for each in providers]
            asked.append(self._names)

        def get_providers(self):
            return self._names if starts else [CPU]

    monkeypatch.setattr(ort, "get_available_providers", lambda: [provider, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    monkeypatch.setattr(ort, "InferenceSession", Session)
    return asked


def load(stage, gpus):
    return load_stage(open_models(Args(tts=TTS)), Runtime(stage, 1, gpus=gpus))


@pytest.mark.parametrize(
    ("provider", "stage", "sessions"),
    [*zip(GPU_PROVIDERS, ["talker", "vocoder", "vocoder"], [1, 3, 3], strict=True)],
)
def test_a_stage_with_a_gpu_uses_the_installed_provider(monkeypatch, provider, stage, sessions):
    asked = install(monkeypatch, provider)
    load(stage, 0.5)
    assert asked == [[provider, CPU]] * sessions


def test_a_stage_without_a_gpu_leaves_the_provider_alone(monkeypatch):
    asked = install(monkeypatch, "CUDAExecutionProvider")
    load("vocoder", 0)
    assert asked == [[CPU]] * 3


def test_int8_is_refused_on_a_gpu(monkeypatch):
    install(monkeypatch, "CUDAExecutionProvider")
    models = open_models(Args(tts={"model": TTS, "precision": "int8"}))
    with pytest.raises(ConfigError, match="int8 is for the CPU"):
        load_stage(models, Runtime("vocoder", 1, gpus=1))


def test_a_provider_that_does_not_start_is_fatal(monkeypatch):
    install(monkeypatch, "CUDAExecutionProvider", starts=False)
    with pytest.raises(ConfigError, match="could not start its CUDAExecutionProvider"):
        load("vocoder", 1)


def test_without_a_provider_a_gpu_is_refused(monkeypatch):
    install(monkeypatch, "AzureExecutionProvider")
    with pytest.raises(ConfigError, match=r"vocoder has a GPU, but .* only the CPU"):
        load("vocoder", 1)
