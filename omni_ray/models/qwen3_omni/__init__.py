"""Qwen3-Omni: audio and vision towers, a thinker, a talker with its code predictor, code2wav."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Count, parse
from omni_ray.engines.base import EngineOptions
from omni_ray.engines.factory import check_quantisation
from omni_ray.messages import StageName, Task
from omni_ray.models.base import Model
from omni_ray.models.common.templates import TemplateOptions, chat_templates
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import STAGES, AudioInputSpec, ModelSpec, MultimodalSpec, Runtime, Stage

_NAMED = (
    "ar arabic,de german,en english,es spanish,fr french,id indonesian,it italian,ja japanese,"
    "ko korean,ms malay,nl dutch,pt portuguese,ru russian,tr turkish,ur urdu,vi vietnamese,"
    "yue cantonese,zh chinese"
)
LANGUAGES = dict(entry.split() for entry in _NAMED.split(","))
DEFAULT_SPEAKER = "ethan"
AUDIO_TOKENS_PER_SECOND = 13
Pixels = Annotated[Count, Field(ge=4096)]


def speaks(config: Mapping[str, Any]) -> bool:
    """Whether a config.json has a talker. Those of Thinking and Captioner have none."""
    return bool(config.get("enable_audio_output", True) and config.get("talker_config"))


class OmniOptions(EngineOptions, TemplateOptions):
    context: Count = 32_768
    image_pixels: Pixels = 1280 * 32 * 32
    video_pixels: Pixels = 768 * 32 * 32  # of each frame
    video_fps: Annotated[float, Field(gt=0, le=30, strict=True)] = 2.0
    video_frames: Annotated[Count, Field(ge=2)] = 64
    talker_temperature: Annotated[float, Field(ge=0, le=2, strict=True)] = 0.9


class Qwen3Omni(Model):
    role = "omni"
    title = "a Qwen3-Omni model"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return checkpoint.optional_json("config.json").get("model_type") == "qwen3_omni_moe"

    def describe(self, where: str) -> ModelSpec:
        options = self.options = parse(OmniOptions, self.config.options, where)
        self.templates = chat_templates(self.checkpoint, options.chat_template)
        config = self.checkpoint.json("config.json")
        vision = config["thinker_config"]["vision_config"]
        patch = vision["patch_size"] * vision["spatial_merge_size"]
        smallest = self.checkpoint.optional_json("preprocessor_config.json").get("min_pixels", 3136)
        multimodal = MultimodalSpec(
            context=options.context,
            audio_tokens_per_second=AUDIO_TOKENS_PER_SECOND,
            patch_size=patch,
            frames_per_token=vision["temporal_patch_size"],
            image_pixels=(min(smallest, options.image_pixels), options.image_pixels),
            video_pixels=(min(128 * patch * patch, options.video_pixels), options.video_pixels),
            video_fps=options.video_fps,
            video_frames=options.video_frames,
            audio_in_video="audio_end_token_id" in config["thinker_config"],  # it closes the sound
        )
        routes: dict[Task, tuple[StageName, ...]] = {"transcribe": STAGES[:2], "chat": STAGES[:2]}
        speakers = []
        if speaks(config):
            routes |= {"chat": STAGES, "speak": STAGES[1:]}
            speakers = config["talker_config"]["speaker_id"]
        return ModelSpec(
            self.checkpoint.name,
            routes,
            AudioInputSpec(16_000, 30, LANGUAGES, translates=True),
            voices=tuple(sorted(speakers, key=lambda name: (name != DEFAULT_SPEAKER, name))),
            tools=True,
            multimodal=multimodal,
        )

    def weight_files(self) -> list[str]:
        return self.checkpoint.safetensors()

    def gpus(self, stage: StageName) -> int:
        return self.options.parallel_gpus if stage == "thinker" else 0

    def check_weights(self, runtime: Runtime) -> None:
        decoder = ("thinker.model.", "thinker.lm_head.")
        check_quantisation(self.checkpoint, self.options, runtime, decoder)

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        from omni_ray.models.qwen3_omni.memory import memory

        return memory(self.checkpoint, self.options, runtime)

    def load(self, runtime: Runtime) -> Stage:
        from omni_ray.models.qwen3_omni import encoder, talker, thinker, vocoder

        match runtime.stage:
            case "encoder":
                return encoder.OmniEncoder(self.checkpoint, self.options, runtime)
            case "thinker":
                return thinker.OmniThinker(self.checkpoint, self.options, self.templates, runtime)
            case "talker":
                return talker.OmniTalker(self.checkpoint, self.options, runtime)
            case "vocoder":
                return vocoder.OmniVocoder(self.checkpoint, self.options, runtime)
