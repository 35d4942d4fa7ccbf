"""Qwen3-ASR: its audio tower in the encoder stage, and its Qwen3 decoder in the thinker."""

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import parse
from omni_ray.engines.base import EngineOptions
from omni_ray.engines.factory import check_quantisation
from omni_ray.models.base import Model
from omni_ray.models.qwen3_asr.layout import LANGUAGES, AsrLayout
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import AudioInputSpec, ModelSpec, Runtime, Stage, StageName


class Qwen3ASR(Model):
    role = "asr"
    title = "a Qwen3-ASR model"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.optional_json("config.json").get("model_type") == "qwen3_asr"

    def describe(self, where: str) -> ModelSpec:
        self.options = parse(EngineOptions, self.config.options, where)
        self.layout = AsrLayout.of(self.checkpoint)
        languages = {code: name.lower() for code, name in LANGUAGES.items()}
        audio_input = AudioInputSpec(16_000, 30, languages)
        return ModelSpec(self.checkpoint.name, {"transcribe": ("encoder", "thinker")}, audio_input)

    def weight_files(self) -> list[str]:
        return self.checkpoint.safetensors()

    def gpus(self, stage: StageName) -> int:
        return self.options.parallel_gpus if stage == "thinker" else 0

    def check_weights(self, runtime: Runtime) -> None:
        decoder = tuple(self.layout.names.get(name, name) for name in ("model.", "lm_head."))
        check_quantisation(self.checkpoint, self.options, runtime, decoder)

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        from omni_ray.models.qwen3_asr.memory import memory

        return memory(self.checkpoint, self.layout, self.options, runtime)

    def load(self, runtime: Runtime) -> Stage:
        if runtime.stage == "encoder":
            from omni_ray.models.qwen3_asr.encoder import AsrEncoder

            return AsrEncoder(self.checkpoint, self.layout, self.options, runtime)
        from omni_ray.models.qwen3_asr.thinker import AsrThinker

        return AsrThinker(self.checkpoint, self.layout, self.options, runtime)
