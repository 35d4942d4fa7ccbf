"""Any causal language model with a chat template. It is a thinker and nothing else."""

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import parse
from omni_ray.engines.base import EngineOptions
from omni_ray.models.base import Model
from omni_ray.models.common.templates import chat_templates, supports_tools
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import ModelSpec, Runtime, Stage, StageName


class ChatLLM(Model):
    """A transformers checkpoint, run by whichever engine its options choose."""

    role = "llm"
    title = "a chat LLM"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        architectures = checkpoint.optional_json("config.json").get("architectures") or ()
        return any(str(name).endswith(("ForCausalLM", "LMHeadModel")) for name in architectures)

    def describe(self, where: str) -> ModelSpec:
        self.options = parse(EngineOptions, self.config.options, where)
        self.templates = chat_templates(self.checkpoint)
        tools = supports_tools(self.templates)
        return ModelSpec(self.checkpoint.name, {"chat": ("thinker",)}, tools=tools)

    def weight_files(self) -> list[str]:
        return self.checkpoint.safetensors()

    def gpus(self, stage: StageName) -> int:
        return self.options.parallel_gpus if stage == "thinker" else 0

    def memory(self, runtime: Runtime) -> MemoryNeeds | None:
        from omni_ray.models.chat_llm.memory import memory

        return memory(self.checkpoint, self.options, runtime)

    def load(self, runtime: Runtime) -> Stage:
        from omni_ray.models.chat_llm.thinker import ChatThinker

        return ChatThinker(self.checkpoint, self.options, self.templates, runtime)
