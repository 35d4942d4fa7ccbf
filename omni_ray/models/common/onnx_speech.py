"""The base of text-to-speech families whose talker and vocoder run on ONNX Runtime."""

from collections.abc import Iterable
from difflib import get_close_matches

from omni_ray.config import Name, Settings
from omni_ray.errors import ConfigError
from omni_ray.models.base import Model
from omni_ray.stages import STAGES, StageName, Task

SPEECH_ROUTES: dict[Task, tuple[StageName, ...]] = {"speak": ("talker", "vocoder")}


class VoiceOptions(Settings):
    voice: Name | None = None  # the default
    voices: tuple[Name, ...] = ()

    @property
    def named(self) -> list[str]:
        return [name for name in (self.voice, *self.voices) if name]


class OnnxSpeechModel(Model):
    role = "tts"

    @property
    def cpu_stages(self) -> tuple[StageName, ...]:  # type: ignore[override]
        """It depends on the build of onnxruntime in the process that asks."""
        from omni_ray.runtime.onnx_session import gpu_provider

        return () if gpu_provider() else STAGES

    def _unknown_voice(self, name: str, known: Iterable[str]) -> ConfigError:
        nearest = ", ".join(get_close_matches(name, known, cutoff=0))
        return ConfigError(f"'{self.checkpoint.name}' has no voice '{name}' (nearest: {nearest})")
