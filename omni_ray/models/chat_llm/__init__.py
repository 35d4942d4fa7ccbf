"""Any causal language model with a chat template. It is a thinker and nothing else."""

import re

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import parse
from omni_ray.engines.base import EngineOptions
from omni_ray.errors import ConfigError
from omni_ray.models.base import Model
from omni_ray.stages import ModelSpec, Runtime, Stage


class ChatLLM(Model):
    title = "a chat LLM"

    @staticmethod
    def recognises(checkpoint: Checkpoint) -> bool:
        architectures = checkpoint.optional_json("config.json").get("architectures") or ()
        return any(str(name).endswith(("ForCausalLM", "LMHeadModel")) for name in architectures)

    def describe(self, where: str) -> ModelSpec:
        self.options = parse(EngineOptions, self.config.options, where)
        self.templates = _templates(self.checkpoint)
        tools = any(re.search(r"\{[{%][^}]*\btools\b", text) for text in self.templates.values())
        return ModelSpec(self.checkpoint.name, {"chat": ("thinker",)}, tools=tools)

    def weight_files(self) -> list[str]:
        return self.checkpoint.safetensors()

    def load(self, runtime: Runtime) -> Stage:
        from omni_ray.models.chat_llm.thinker import ChatThinker

        return ChatThinker(self.checkpoint, self.options, self.templates, runtime)


def _templates(checkpoint: Checkpoint) -> dict[str, str]:
    """The `default` chat template, and one for `tool_use` if the model has a second."""
    if "chat_template.jinja" in checkpoint.files:
        files = {
            "default": "chat_template.jinja",
            "tool_use": "additional_chat_templates/tool_use.jinja",
        }
        return {
            name: checkpoint.path(file).read_text("utf-8")
            for name, file in files.items()
            if file in checkpoint.files
        }
    found = checkpoint.optional_json("tokenizer_config.json").get("chat_template") or []
    if isinstance(found, str):
        return {"default": found}
    named = {entry["name"]: entry["template"] for entry in found}
    if "default" not in named:
        raise ConfigError(f"'{checkpoint.name}' has no chat template; use an instruct model")
    return named
