"""Turns a conversation into prompt tokens with the model's own chat template."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from omni_ray.checkpoint import Checkpoint
from omni_ray.errors import ConfigError, InvalidRequest
from omni_ray.messages import ChatMessage, Conversation, tool_names
from omni_ray.models.common import tool_prompt
from omni_ray.models.common.templates import reads_variable
from omni_ray.text.reasoning import unclosed_block
from omni_ray.text.tokens import SafeTokenizer
from omni_ray.text.tool_calls import CALL_OPENERS
from omni_ray.weights.tokenizer import load_tokenizer

TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError, ArithmeticError)
# What follows each dialect's opener, up to its first call.
LEAD_INS = {"<tool_call>": "\n", "[TOOL_CALLS]": " [", "<|tool_call|>": "["}
HELLO = ChatMessage(role="user", content="Hello")


@dataclass(frozen=True)
class RenderedPrompt:
    tokens: list[int]
    tools: frozenset[str]
    prefill: str  # the start of the reply, written for the model to force a tool call
    think_closer: str = ""  # the mark that ends a think block which the template has opened
    may_reason: bool = True  # the reply may begin with a think block


class PromptBuilder:
    """`kind` is the tokenizer's class, and `switches` are variables for the chat template.

    If it `caches`, only a conversation's new messages are tokenised.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        templates: Mapping[str, str],
        kind: Any = None,
        caches: bool = False,
        **switches: bool,
    ) -> None:
        self.tokenizer: Any = load_tokenizer(checkpoint, kind)
        self.safe = SafeTokenizer(self.tokenizer.backend_tokenizer, caches)
        self._templates, self._switches = templates, switches
        functions = (self.tokenizer.apply_chat_template, render_jinja_template)
        self._reserved = {name for it in functions for name in inspect.signature(it).parameters}
        self._reserved |= {"messages", "self"}
        try:
            self.build({"messages": [HELLO]})  # compiles the template
        except InvalidRequest as error:
            raise ConfigError(f"'{checkpoint.name}' cannot be greeted: {error.message}") from None
        self._instructions_role = "system"
        try:
            self.build({"messages": [ChatMessage(role="system", content="Hello"), HELLO]})
        except InvalidRequest:
            self._instructions_role = "user"

    def build(self, conversation: Conversation | str, may_reason: bool = True) -> RenderedPrompt:
        """Apply the chat template. A string is the conversation as it travels, in JSON.

        Without `may_reason`, or with a forced tool call, the reply starts after any think block.
        So does one in JSON, unless the request turns thinking on.
        """
        values: Any = json.loads(conversation) if isinstance(conversation, str) else conversation
        tools = frozenset(tool_names(values))
        template = self._templates.get("tool_use" if tools else "default")
        template = template or self._templates["default"]
        variables = values.get("template_kwargs", {})
        if taken := sorted(self._reserved.intersection(variables)):
            problem = f"chat_template_kwargs cannot set {', '.join(taken)}"
            raise InvalidRequest(problem, "chat_template_kwargs")
        prefill = _forced_call(template, values.get("must_call"))
        switches = self._switches if may_reason else self._switches | {"enable_thinking": False}
        if prefill or ("json_format" in values and not variables.get("enable_thinking")):
            may_reason = False
        closer = ""

        def render(values: Conversation) -> str:
            nonlocal closer
            text = self._render(template, values, switches)
            closer = unclosed_block(text)
            if closer and not may_reason:
                text, closer = f"{text}\n{closer}\n\n", ""
            return text + prefill

        try:
            tokens = self.safe.templated(render, values)
        except TEMPLATE_ERRORS as error:
            problem = f"the model's chat template refuses these messages: {error}"
            raise InvalidRequest(problem, "messages") from None
        if not tokens:
            raise InvalidRequest("the model's chat template makes nothing of them", "messages")
        return RenderedPrompt(tokens, tools, prefill, closer, may_reason)

    def _render(self, template: str, values: Conversation, switches: Mapping[str, bool]) -> str:
        messages, instructions = values["messages"], []
        tools = [_without_strict(tool) for tool in values.get("tools") or ()]
        if tools and not reads_variable(template, "tools"):
            instructions.append(tool_prompt.tool_instructions(tools))
        if "json_format" in values:
            instructions.append(tool_prompt.json_instructions(values["json_format"]))
        if not reads_variable(template, "tool_calls"):
            messages = tool_prompt.with_calls_as_text(messages)
        if instructions:
            role = self._instructions_role
            messages = tool_prompt.with_instructions(messages, "\n\n".join(instructions), role)
        text: str = self.tokenizer.apply_chat_template(
            messages,
            tools=tools or None,
            chat_template=template,
            add_generation_prompt=True,
            tokenize=False,
            **{**switches, **values.get("template_kwargs", {})},
        )
        return text


def _without_strict(tool: dict[str, Any]) -> dict[str, Any]:
    return tool | {"function": {k: v for k, v in tool["function"].items() if k != "strict"}}


def _forced_call(template: str, must_call: str | bool | None) -> str:
    """The start of a reply that calls the tool `must_call`, or any tool if that is True."""
    if not must_call:
        return ""
    start = f"{tool_prompt.OPENER}["
    if reads_variable(template, "tools"):
        opener = next((opener for opener in CALL_OPENERS if opener in template), "")
        start = opener + LEAD_INS[opener] if opener in LEAD_INS else ""
    return f'{start}{{"name": "' + ("" if must_call is True else f'{must_call}",')
