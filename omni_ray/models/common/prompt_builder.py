"""Turns a conversation into prompt tokens with the model's own chat template."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer

from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.errors import InvalidRequest
from omni_ray.messages import Conversation
from omni_ray.text.reasoning import unclosed_block
from omni_ray.text.reply import CALL_OPENERS
from omni_ray.text.tokens import SafeTokenizer


@dataclass(frozen=True)
class RenderedPrompt:
    tokens: list[int]
    tools: frozenset[str]
    prefill: str  # the start of the reply, written for the model to force a tool call
    think_closer: str = ""  # the mark that ends a think block which the template has opened


class PromptBuilder:
    """`kind` is the tokenizer's class, and `switches` are variables for the chat template."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        templates: Mapping[str, str],
        kind: Any = AutoTokenizer,
        **switches: bool,
    ) -> None:
        folder = checkpoint.gather(TOKENIZER_FILES)
        self.tokenizer: Any = kind.from_pretrained(folder, trust_remote_code=False)
        self.safe = SafeTokenizer(self.tokenizer.backend_tokenizer)
        self._templates, self._switches = templates, switches
        self.build({"messages": [{"role": "user", "content": "Hello"}]})  # compiles the template

    def build(self, conversation: Conversation | str, may_reason: bool = True) -> RenderedPrompt:
        """Apply the chat template. A string is the conversation as it travels, in JSON.

        Without `may_reason`, or with a forced tool call, the reply starts after any think block.
        """
        values: Any = json.loads(conversation) if isinstance(conversation, str) else conversation
        tools = frozenset(tool["function"]["name"] for tool in values.get("tools") or ())
        template = self._templates.get("tool_use" if tools else "default")
        template = template or self._templates["default"]
        prefill = _forced_call(template, values.get("must_call"))
        switches = self._switches if may_reason else self._switches | {"enable_thinking": False}
        closer = ""

        def render(values: dict[str, Any]) -> str:
            nonlocal closer
            text: str = self.tokenizer.apply_chat_template(
                values["messages"],
                tools=values.get("tools") or None,
                chat_template=template,
                add_generation_prompt=True,
                tokenize=False,
                **switches,
            )
            closer = unclosed_block(text)
            if closer and (prefill or not may_reason):
                text, closer = f"{text}\n{closer}\n\n", ""
            return text + prefill

        try:
            tokens = self.safe.templated(render, values)
        except (TemplateError, TypeError, ValueError) as error:
            problem = f"the model's chat template refuses these messages: {error}"
            raise InvalidRequest(problem, "messages") from None
        return RenderedPrompt(tokens, tools, prefill, closer)


def _forced_call(template: str, must_call: str | bool | None) -> str:
    """The start of a reply that calls the tool `must_call`, or any tool if that is True."""
    if not must_call:
        return ""
    lead_ins = {"<tool_call>": "\n", "[TOOL_CALLS]": " [", "<|tool_call|>": "["}
    opener = next((opener for opener in CALL_OPENERS if opener in template), "")
    start = (opener + lead_ins[opener] if opener in lead_ins else "") + '{"name": "'
    return start if must_call is True else f'{start}{must_call}",'
