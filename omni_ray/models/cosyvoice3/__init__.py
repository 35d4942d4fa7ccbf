"""CosyVoice3: voice cloning TTS, by a speech-token LM, flow matching and the HiFT vocoder."""

from typing import Literal

from pydantic import StrictBool

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Count, Settings, parse
from omni_ray.errors import ConfigError
from omni_ray.models.base import Model
from omni_ray.models.common.speech.recipe import read_recipe
from omni_ray.models.common.speech.shapes import VocoderPrecision, VoiceOption
from omni_ray.models.cosyvoice3.recipe import CosyRecipe
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import Cloning, ModelSpec, Runtime, Stage

RECIPE, TEXT_MODEL = "cosyvoice3.yaml", "CosyVoice-BlankEN"
TOKENIZER, SPEAKER = "speech_tokenizer_v3.onnx", "campplus.onnx"
WEIGHTS = [TOKENIZER, SPEAKER, "llm.pt", "flow.pt", "hift.pt"]


class CosyOptions(Settings):
    voice: VoiceOption | None = None
    handoff: Literal["chunks", "whole"] = "chunks"
    precision: Literal["float32", "bfloat16", "float16"] | None = None  # the talker's
    vocoder_precision: VocoderPrecision | None = None  # of its DiT
    compile: StrictBool | None = None
    max_batch: Count = 32
    llm: Literal["base", "rl"] = "base"  # "rl" is the talker that reinforcement learning tuned

    @property
    def llm_file(self) -> str:
        return "llm.rl.pt" if self.llm == "rl" else "llm.pt"


class CosyVoice3(Model):
    role = "tts"
    title = "a CosyVoice3 model"
    cpu_stages = ("encoder",)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return RECIPE in checkpoint.files

    def describe(self, where: str) -> ModelSpec:
        checkpoint = self.checkpoint
        options = self.options = parse(CosyOptions, self.config.options, where)
        self.recipe = read_recipe(checkpoint, RECIPE, CosyRecipe)
        if options.llm != "base" and options.llm_file not in checkpoint.files:
            problem = f"'{checkpoint.name}' lacks {options.llm_file}"
            raise ConfigError(f"{where}.llm is '{options.llm}', but {problem}")
        if missing := {*self.weight_files(), f"{TEXT_MODEL}/config.json"} - checkpoint.files:
            raise ConfigError(f"'{checkpoint.name}' lacks {', '.join(sorted(missing))}")
        samples = {"default": options.voice.sample(where)} if options.voice else {}
        return ModelSpec(
            checkpoint.name,
            {"speak": ("encoder", "talker", "vocoder")},
            voices=tuple(samples),
            cloning=Cloning(samples, reads_text=True),
        )

    def weight_files(self) -> list[str]:
        return [self.options.llm_file if file == "llm.pt" else file for file in WEIGHTS]

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        from omni_ray.models.cosyvoice3.memory import memory

        return memory(self.checkpoint, self.recipe, self.options, runtime)

    def load(self, runtime: Runtime) -> Stage:
        if runtime.stage == "encoder":
            from omni_ray.models.cosyvoice3.encoder import cosy_encoder

            return cosy_encoder(self.checkpoint, self.recipe, runtime)
        from omni_ray.models.cosyvoice3 import talker, vocoder

        if runtime.stage == "talker":
            return talker.CosyTalker(self.checkpoint, self.recipe, self.options, runtime)
        return vocoder.CosyVocoder(self.checkpoint, self.recipe, runtime, self.options)
