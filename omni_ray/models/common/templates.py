"""A checkpoint's chat templates, wherever it keeps them, or the one that the config gives."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

from omni_ray.checkpoint import Checkpoint
from omni_ray.config import Settings
from omni_ray.errors import ConfigError
from omni_ray.local_only import users_path

FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}


def _template_text(value: str) -> str:
    if "{{" not in value and "{%" not in value:
        path = users_path(value.strip())
        if path.suffix == ".json":
            raise ValueError(f"'{value}' is JSON; save the template alone, as Jinja text")
        try:
            value = path.read_text("utf-8-sig")
        except OSError as error:
            raise ValueError(f"cannot read '{value}': {error.strerror}") from None
        except UnicodeDecodeError:
            raise ValueError(f"'{value}' is not in UTF-8; save it as that") from None
    if not reads_variable(value, "messages"):
        raise ValueError("it is not a Jinja template in UTF-8 that reads `messages`")
    return value


class TemplateOptions(Settings):
    """The option that every model with a chat template has."""

    chat_template: Annotated[str, AfterValidator(_template_text)] | None = None  # or its file


def chat_templates(checkpoint: Checkpoint, override: str | None = None) -> dict[str, str]:
    """The `default` one, and one for `tool_use` if the model has a second."""
    if override:
        return {"default": override}
    if FILES["default"] in checkpoint.files:
        present = {name: file for name, file in FILES.items() if file in checkpoint.files}
        return {name: checkpoint.path(file).read_text("utf-8") for name, file in present.items()}
    sources = map(checkpoint.optional_json, ("chat_template.json", "tokenizer_config.json"))
    found: Any = next(filter(None, (source.get("chat_template") for source in sources)), [])
    if isinstance(found, str):
        return {"default": found}
    named = {entry["name"]: entry["template"] for entry in found}
    if "default" not in named:
        advice = "use an instruct model, or set `chat_template`"
        raise ConfigError(f"'{checkpoint.name}' has no chat template; {advice}")
    return named


def supports_tools(templates: dict[str, str]) -> bool:
    """Whether a template has its own place for tools. Another gets the standard tool prompt."""
    return any(reads_variable(text, "tools") for text in templates.values())


def reads_variable(template: str, name: str) -> bool:
    return bool(re.search(rf"\{{[{{%][^}}]*\b{name}\b", template))
