"""Any causal language model with a chat template. It is a thinker, and reads only text."""

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import parse
from omni_ray.engines.base import EngineOptions
from omni_ray.engines.factory import check_quantisation
from omni_ray.models.base import Model
from omni_ray.models.chat_llm.decoder import is_causal_lm, is_vision_lm, text_config
from omni_ray.models.common.templates import TemplateOptions, chat_templates
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import ModelSpec, Runtime, Stage, StageName


class ChatLLMOptions(EngineOptions, TemplateOptions):
    """The options under `args.llm`."""


class ChatLLM(Model):
    """A transformers checkpoint, run by whichever engine its options choose."""

    role = "llm"
    title = "a chat LLM"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        config = checkpoint.optional_json("config.json")
        return is_causal_lm(config) or is_vision_lm(config)

    def describe(self, where: str) -> ModelSpec:
        self.options = parse(ChatLLMOptions, self.config.options, where)
        if is_vision_lm(self.checkpoint.json("config.json")):
            text_config(self.checkpoint)  # refuses what has no text model of its own
        self.templates = chat_templates(self.checkpoint, self.options.chat_template)
        return ModelSpec(self.checkpoint.name, {"chat": ("thinker",)}, tools=True)

    def weight_files(self) -> list[str]:
        return self.checkpoint.safetensors()

    def gpus(self, stage: StageName) -> int:
        return self.options.parallel_gpus if stage == "thinker" else 0

    def check_weights(self, runtime: Runtime) -> None:
        check_quantisation(self.checkpoint, self.options, runtime, ("",))

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        from omni_ray.models.chat_llm.memory import memory

        return memory(self.checkpoint, self.options, runtime)

    def load(self, runtime: Runtime) -> Stage:
        from omni_ray.models.chat_llm.thinker import ChatThinker

        return ChatThinker(self.checkpoint, self.options, self.templates, runtime)
