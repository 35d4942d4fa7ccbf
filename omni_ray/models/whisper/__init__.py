"""Whisper: its audio encoder in the encoder stage, and its decoder in the thinker."""

from importlib.metadata import version
from typing import Literal, Self

from pydantic import StrictBool, model_validator

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Count, Settings, parse
from omni_ray.engines.base import Precision
from omni_ray.models.base import Model
from omni_ray.runtime.disk_cache import cached_json
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import STAGES, AudioInputSpec, ModelSpec, Runtime, Stage, StageName
from omni_ray.weights.formats import require_runnable

SAMPLE_RATE = 16_000
WINDOW_SECONDS = 30
# The encoder and decoder layers of large-v3-turbo, which was trained only to transcribe.
TURBO_LAYERS = (32, 4)


class WhisperOptions(Settings):
    """The options under `args.asr`."""

    engine: Literal["onnx", "torch"] | None = None
    precision: Precision | None = None
    max_batch: Count | None = None
    padding: Literal["sampled", "full"] = "sampled"
    compile: StrictBool | None = None  # CUDA graphs; by default, on a GPU

    @model_validator(mode="after")
    def _check_precision(self) -> Self:
        if self.engine == "torch" and self.precision == "int8":
            raise ValueError("precision int8 is for the onnx engine, which runs on the CPU")
        if self.engine == "onnx" and self._half:
            raise ValueError(f"precision {self.precision} is for the torch engine")
        return self

    @property
    def cpu_only(self) -> bool:
        return self.engine == "onnx" or self.precision == "int8"

    def engine_on(self, runtime: Runtime) -> Literal["onnx", "torch"]:
        return self.engine or ("torch" if self._half or self._uses_gpu(runtime) else "onnx")

    def precision_on(self, runtime: Runtime) -> Precision:
        if self.engine_on(runtime) == "onnx":
            return self.precision or "int8"
        return self.precision or ("float16" if runtime.gpus else "float32")

    def max_batch_on(self, runtime: Runtime) -> int:
        return self.max_batch or (32 if self._uses_gpu(runtime) else 8)

    def compiles_on(self, runtime: Runtime) -> bool:
        return self._uses_gpu(runtime) if self.compile is None else self.compile

    @property
    def _half(self) -> bool:
        return self.precision in ("float16", "bfloat16")

    def _uses_gpu(self, runtime: Runtime) -> bool:
        return bool(runtime.gpus) and not self.cpu_only


class Whisper(Model):
    """Any size of Whisper, from its transformers checkpoint, on ONNX Runtime or torch."""

    role = "asr"
    title = "a Whisper model"

    @property
    def cpu_stages(self) -> tuple[StageName, ...]:  # type: ignore[override]
        return STAGES if self.options.cpu_only else ()

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.optional_json("config.json").get("model_type") == "whisper"

    def describe(self, where: str) -> ModelSpec:
        self.options = parse(WhisperOptions, self.config.options, where)
        config = self.checkpoint.json("config.json")
        # The vocabulary's size tells the three generations apart: English, 99 and 100.
        extra = config.get("vocab_size", 0) - 51_865
        count = 99 + extra if extra >= 0 else 1
        known = cached_json(["whisper languages", version("transformers")], [], _languages)
        languages = dict(known[:count])
        turbo = (config.get("encoder_layers"), config.get("decoder_layers")) == TURBO_LAYERS
        translates = count > 1 and not turbo
        audio_input = AudioInputSpec(
            SAMPLE_RATE, WINDOW_SECONDS, languages, translates=translates, times_words=True
        )
        return ModelSpec(self.checkpoint.name, {"transcribe": ("encoder", "thinker")}, audio_input)

    def weight_files(self) -> list[str]:
        return self.checkpoint.safetensors()

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        from omni_ray.models.whisper.memory import memory

        return memory(self.checkpoint, self.options, runtime)

    def check_weights(self, runtime: Runtime) -> None:
        require_runnable(self.checkpoint)

    def load(self, runtime: Runtime) -> Stage:
        if runtime.stage == "encoder":
            from omni_ray.models.whisper.encoder import WhisperEncoder

            return WhisperEncoder(self.checkpoint, self.options, runtime)
        from omni_ray.models.whisper.thinker import WhisperThinker

        assert self.spec.audio_input
        return WhisperThinker(self.checkpoint, self.options, self.spec.audio_input, runtime)


def _languages() -> list[tuple[str, str]]:
    """Codes and names, in the order of their tokens. The import takes a second."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    return list(LANGUAGES.items())
