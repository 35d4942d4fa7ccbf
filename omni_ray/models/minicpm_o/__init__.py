"""MiniCPM-o 4.5: streaming Whisper and SigLIP, Qwen3, a speech LM, then flow matching and HiFT."""

from typing import Annotated

from pydantic import Field, StrictBool

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Count, parse
from omni_ray.engines.base import PREFIX_TOKENS, EngineOptions, Precision, PrefixTokens
from omni_ray.models.base import Model
from omni_ray.models.common.speech.shapes import VocoderPrecision, VoiceOption
from omni_ray.models.common.templates import TemplateOptions, chat_templates
from omni_ray.models.minicpm_o.layout import DEFAULT_VOICE, ROWS_PER_SECOND, MiniLayout
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import (
    STAGES,
    AudioInputSpec,
    Cloning,
    DuplexSpec,
    ModelSpec,
    MultimodalSpec,
    Runtime,
    Sample,
    Stage,
)
from omni_ray.weights.formats import require_runnable

Temperature = Annotated[float, Field(ge=0, le=2, strict=True)]


class MiniOptions(TemplateOptions):
    """The options of a MiniCPM-o model in a config."""

    voice: VoiceOption | None = None
    precision: Precision | None = None
    vocoder_precision: VocoderPrecision | None = None  # of its DiT
    compile: StrictBool | None = None
    context: Count = 16_384
    max_batch: Count = 16
    prefix_tokens: PrefixTokens = PREFIX_TOKENS
    image_slices: Annotated[Count, Field(le=36)] = 9
    video_fps: Annotated[float, Field(gt=0, le=30, strict=True)] = 1.0
    video_frames: Count = 64
    talker_temperature: Temperature = 0.8
    duplex_temperature: Temperature = 0.7
    duplex_context: Annotated[Count, Field(ge=256)] = 4096
    duplex_first_listens: Annotated[int, Field(ge=0, strict=True)] = 3

    @property
    def engine(self) -> EngineOptions:
        return EngineOptions(precision=self.precision, compile=self.compile)


class MiniCpmO(Model):
    role = "omni"
    title = "a MiniCPM-o model"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.optional_json("config.json").get("model_type") == "minicpmo"

    def describe(self, where: str) -> ModelSpec:
        checkpoint = self.checkpoint
        options = self.options = parse(MiniOptions, self.config.options, where)
        layout = self.layout = MiniLayout(checkpoint)
        self.templates = chat_templates(checkpoint, options.chat_template)
        samples = {}
        if options.voice:
            samples["default"] = options.voice.sample(where)
        elif DEFAULT_VOICE in checkpoint.files:
            samples["default"] = Sample(checkpoint.path(DEFAULT_VOICE).read_bytes())
        tile = layout.config.slice_config.scale_resolution**2
        multimodal = MultimodalSpec(
            context=options.context,
            audio_tokens_per_second=ROWS_PER_SECOND,
            patch_size=1,  # the encoder scales each slice itself
            frames_per_token=1,
            image_pixels=(1, max(options.image_slices, 4) * tile),
            video_pixels=(1, 2 * tile),
            video_fps=options.video_fps,
            video_frames=options.video_frames,
            pixels_per_token=4 * tile // layout.config.query_num,  # the thinker counts exactly
        )
        return ModelSpec(
            checkpoint.name,
            {"transcribe": STAGES[:2], "chat": STAGES, "speak": STAGES, "duplex": STAGES},
            AudioInputSpec(16_000, 30, {"en": "english", "zh": "chinese"}),
            voices=tuple(samples),
            tools=True,
            multimodal=multimodal,
            cloning=Cloning(samples, reads_text=False),
            duplex=DuplexSpec(unit_seconds=1, sample_rate=16_000),
        )

    def weight_files(self) -> list[str]:
        return [*self.checkpoint.safetensors(), *self.layout.assets]

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        from omni_ray.models.minicpm_o.memory import memory

        return memory(self.layout, self.options, runtime)

    def check_weights(self, runtime: Runtime) -> None:
        require_runnable(self.checkpoint)

    def load(self, runtime: Runtime) -> Stage:
        from omni_ray.models.minicpm_o import encoder, talker, thinker, vocoder

        match runtime.stage:
            case "encoder":
                return encoder.MiniEncoder(self.layout, self.options, runtime)
            case "thinker":
                return thinker.MiniThinker(self.layout, self.options, self.templates, runtime)
            case "talker":
                return talker.MiniTalker(self.layout, self.options, runtime)
            case "vocoder":
                return vocoder.MiniVocoder(self.layout, runtime, self.options)
