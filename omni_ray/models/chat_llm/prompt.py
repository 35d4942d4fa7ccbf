"""A conversation, as the tokens that the model's own template makes of it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError

from omni_ray.errors import InvalidRequest
from omni_ray.text.reply import CALL_OPENERS
from omni_ray.text.tokens import SafeTokenizer


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    tools: frozenset[str]
    prefill: str  # the start of the reply, written for the model to force a tool call


class Prompter:
    def __init__(self, tokenizer: Any, templates: Mapping[str, str]) -> None:
        self._tokenizer = tokenizer
        self._templates = templates
        self.safe = SafeTokenizer(tokenizer.backend_tokenizer)

    def build(self, conversation: str) -> Prompt:
        """`conversation` is JSON: `messages`, and perhaps `tools` and `must_call`."""
        values = json.loads(conversation)
        tools = frozenset(tool["function"]["name"] for tool in values.get("tools") or ())
        template = self._templates.get("tool_use" if tools else "default")
        template = template or self._templates["default"]
        prefill = _forced_call(template, values.get("must_call"))

        def render(values: dict[str, Any]) -> str:
            text: str = self._tokenizer.apply_chat_template(
                values["messages"],
                tools=values.get("tools") or None,
                chat_template=template,
                add_generation_prompt=True,
                tokenize=False,
                enable_thinking=False,  # thoughts would be spoken aloud
            )
            return text + prefill

        try:
            return Prompt(self.safe.templated(render, values), tools, prefill)
        except (TemplateError, TypeError, ValueError) as error:
            problem = f"the model's chat template refuses these messages: {error}"
            raise InvalidRequest(problem, "messages") from None


def _forced_call(template: str, must_call: str | bool | None) -> str:
    """`must_call` is a tool's name, or True for any."""
    if not must_call:
        return ""
    starts = {"<tool_call>": "<tool_call>\n", "[TOOL_CALLS]": "[TOOL_CALLS] ["}
    opener = next((opener for opener in CALL_OPENERS if opener in template), "")
    start = starts.get(opener, f"{opener}[" if opener == "<|tool_call|>" else "") + '{"name": "'
    return start if must_call is True else f'{start}{must_call}",'
