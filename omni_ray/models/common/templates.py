"""A checkpoint's chat templates, wherever it keeps them."""

import re
from typing import Any

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError

FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}


def chat_templates(checkpoint: Checkpoint) -> dict[str, str]:
    """The `default` one, and one for `tool_use` if the model has a second."""
    if FILES["default"] in checkpoint.files:
        present = {name: file for name, file in FILES.items() if file in checkpoint.files}
        return {name: checkpoint.path(file).read_text("utf-8") for name, file in present.items()}
    sources = map(checkpoint.optional_json, ("chat_template.json", "tokenizer_config.json"))
    found: Any = next(filter(None, (source.get("chat_template") for source in sources)), [])
    if isinstance(found, str):
        return {"default": found}
    named = {entry["name"]: entry["template"] for entry in found}
    if "default" not in named:
        raise ConfigError(f"'{checkpoint.name}' has no chat template; use an instruct model")
    return named


def supports_tools(templates: dict[str, str]) -> bool:
    return any(re.search(r"\{[{%][^}]*\btools\b", text) for text in templates.values())
