"""Whisper: its audio encoder in the encoder stage, and its decoder in the thinker."""

from typing import Literal

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Count, Settings, parse
from omni_ray.models.base import Model
from omni_ray.stages import STAGES, AudioInputSpec, ModelSpec, Runtime, Stage

SAMPLE_RATE = 16_000
WINDOW_SECONDS = 30


class WhisperOptions(Settings):
    """The options under `args.asr`."""

    precision: Literal["int8", "float32"] = "int8"
    max_batch: Count = 8
    padding: Literal["sampled", "full"] = "sampled"


class Whisper(Model):
    """Any size of Whisper, from its transformers checkpoint, on ONNX Runtime."""

    role = "asr"
    title = "a Whisper model"
    cpu_stages = STAGES

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.optional_json("config.json").get("model_type") == "whisper"

    def describe(self, where: str) -> ModelSpec:
        from transformers.models.whisper.tokenization_whisper import LANGUAGES

        self.options = parse(WhisperOptions, self.config.options, where)
        # The vocabulary's size tells the three generations apart: English, 99 and 100.
        extra = self.checkpoint.json("config.json").get("vocab_size", 0) - 51_865
        count = 99 + extra if extra >= 0 else 1
        languages = dict(list(LANGUAGES.items())[:count])
        audio_input = AudioInputSpec(
            SAMPLE_RATE, WINDOW_SECONDS, languages, translates=count > 1, times_words=True
        )
        return ModelSpec(self.checkpoint.name, {"transcribe": ("encoder", "thinker")}, audio_input)

    def weight_files(self) -> list[str]:
        return self.checkpoint.safetensors()

    def load(self, runtime: Runtime) -> Stage:
        if runtime.stage == "encoder":
            from omni_ray.models.whisper.encoder import WhisperEncoder

            return WhisperEncoder(self.checkpoint, self.options, runtime)
        from omni_ray.models.whisper.thinker import WhisperThinker

        assert self.spec.audio_input
        return WhisperThinker(self.checkpoint, self.options, self.spec.audio_input, runtime)
