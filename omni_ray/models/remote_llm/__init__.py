"""An LLM on another server, the upstream, which speaks OpenAI's chat API. It is a thinker."""

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import ModelConfig, parse
from omni_ray.errors import ConfigError
from omni_ray.models.base import Model
from omni_ray.models.remote_llm.options import RemoteOptions
from omni_ray.runtime.memory import MemoryNeeds
from omni_ray.stages import ModelSpec, Runtime, Stage


class RemoteLLM(Model):
    """The upstream's name for a model, and its address. Only a replica reads the key."""

    role = "llm"
    title = "a model at a `base_url`"
    cpu_stages = ("thinker",)

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        return False

    @staticmethod
    def runs_elsewhere(config: ModelConfig) -> bool:
        return "base_url" in config.options

    def describe(self, where: str) -> ModelSpec:
        self.options = parse(RemoteOptions, self.config.options, where)
        if self.config.revision:
            raise ConfigError(f"{where}.revision: a model at a `base_url` has none")
        return ModelSpec(self.checkpoint.name, {"chat": ("thinker",)}, tools=True)

    def weight_files(self) -> list[str]:
        return []

    def memory(self, runtime: Runtime) -> MemoryNeeds:
        return MemoryNeeds(weights=0)

    def load(self, runtime: Runtime) -> Stage:
        from omni_ray.models.remote_llm.thinker import RemoteThinker

        return RemoteThinker(self.checkpoint.name, self.options)
