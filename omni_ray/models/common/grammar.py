"""Writes the grammar of a reply that is JSON, or that may call tools, for constrained decoding."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from llguidance import LLTokenizer
from tokenizers import Tokenizer

from omni_ray.engines.constraint import Constraint
from omni_ray.errors import InvalidRequest
from omni_ray.messages import Conversation, tool_names
from omni_ray.models.common.json_schema import ANY_OBJECT, schema_rule, without_patterns
from omni_ray.models.common.prompt_builder import RenderedPrompt
from omni_ray.text.reasoning import THINK_MARKS
from omni_ray.text.tool_calls import CALL_CLOSER, CALL_OPENERS, NAME_KEYS

MOST_CALLS = 16  # in one reply; a small model would repeat a call for ever
ANYTHING = "/(?s:.*)/"
Rules = dict[str, str]  # each one's name, with any options, and its body


class ReplyGrammars:
    """Makes each request's `Constraint`, for one tokenizer. That blocks for milliseconds."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int, stop_tokens: Collection[int]) -> None:
        self._tokenizer, self._stop_tokens = tokenizer, sorted(stop_tokens)
        self._vocabulary = max(vocabulary, tokenizer.get_vocab_size())

    @cached_property
    def tokens(self) -> LLTokenizer:
        """llguidance's view of the tokenizer. It takes up to a second, so it waits for a use."""
        return LLTokenizer(self._tokenizer.to_str(), self._vocabulary, self._stop_tokens)

    def constraint(self, conversation: Conversation, rendered: RenderedPrompt) -> Constraint:
        """Without tools or JSON, the reply is any text that does not begin as markup does."""
        tools, json_format = conversation.get("tools") or [], conversation.get("json_format")
        must_call = conversation.get("must_call")
        names = tool_names(conversation)
        rules: Rules = {"GAP": r"/\s{1,2}/", "TEXT": "/(?s:.+)/"}
        if tools:
            only_one = conversation.get("single_call") or isinstance(must_call, str)
            rules |= self._calls(tools, 1 if only_one else MOST_CALLS)
        if json_format is not None:
            schema = json_format.get("schema", ANY_OBJECT)
            rules["answer"] = schema_rule(schema, "response_format.json_schema.schema")
        # A forced call continues the prompt's `prefill`.
        if isinstance(must_call, str):
            rules["reply"] = f"arguments_{names.index(must_call)}"
        elif must_call:
            rules["reply"] = "named_call more_calls"
        elif json_format is not None:
            rules["reply"] = "answer | (opener list_start)? call more_calls" if tools else "answer"
        elif tools:
            rules |= self._text_or_calls(names)
        else:
            rules["reply"] = r"/\s{0,2}[^<\s](?s:.*)/"
        rules |= self._thinking(rendered)
        # Named here, since vLLM knows only one of a model's stop tokens.
        stops = " | ".join(f"<[{token}]>" for token in self._stop_tokens)
        rules["start"] = f"thinking reply ({stops})?"
        grammar = "\n".join(f"{name}: {body}" for name, body in rules.items())
        return Constraint(grammar, self.tokens, "tools" if tools else "response_format")

    def _calls(self, tools: list[dict[str, Any]], most: int) -> Rules:
        """The parser finds calls whatever is around them, so all dialects' separators may mix."""
        rules, named = Rules(), []
        for number, tool in enumerate(tools):
            function, rule = tool["function"], f"arguments_{number}"
            arguments = _arguments_rule(function, f"tools[{number}].function.parameters")
            rules[rule] = f'KEY {arguments} "}}"'
            named.append(_literal(f'{function["name"]}",') + f" {rule}")
        closing = f'"]"? GAP? {self._mark(CALL_CLOSER)}?'
        return rules | {
            "KEY": '/ "(arguments|parameters)": /',
            "named_call": " | ".join(named),
            "call": _literal('{"name": "') + " named_call",
            "opener": " | ".join(map(self._mark, CALL_OPENERS)),
            "list_start": 'GAP? "["?',
            "between": f'", " | "; " | GAP | {closing} "\\n"? opener list_start',
            "more_calls": f"(between call){{0,{most - 1}}} {closing}" if most > 1 else '""',
        }

    def _text_or_calls(self, names: list[str]) -> Rules:
        """Any text. A call's markup, or a tool's name in bare JSON, commits it to a valid call."""
        rules, replies = Rules(), ["TEXT?"]
        for number, opener in enumerate(CALL_OPENERS):
            rules |= self._up_to(f"opened_{number}", opener)
            replies.append(f"opened_{number} list_start call more_calls")
        for number, name in enumerate(names):
            key = rf'/"({"|".join(NAME_KEYS)})"\s*:\s*/'
            rules[f"bare_{number}[lazy]"] = f"{ANYTHING} {key} {_literal(json.dumps(name))}"
            replies.append(f'bare_{number} "," arguments_{number} more_calls')
        return rules | {"reply": " | ".join(replies)}

    def _thinking(self, rendered: RenderedPrompt) -> Rules:
        if rendered.think_closer:
            return self._up_to("thought", rendered.think_closer) | {"thinking": "thought GAP?"}
        for opener, closer in THINK_MARKS.items():
            if rendered.may_reason and (token := self._special(opener)):
                return self._up_to("thought", closer) | {"thinking": f"({token} thought GAP?)?"}
        return {"thinking": '""'}

    def _up_to(self, name: str, mark: str) -> Rules:
        """A rule for any text, as far as the first such mark."""
        token = self._special(mark)
        return {
            f"{name}_spelt[lazy]": f"{ANYTHING} {_literal(mark)}",
            name: f"{name}_spelt | TEXT? {token}" if token else f"{name}_spelt",
        }

    def _mark(self, mark: str) -> str:
        return self._special(mark) or _literal(mark)

    def _special(self, mark: str) -> str | None:
        """The mark's token, if it is a special one. Text in a grammar never matches those."""
        token = self._tokenizer.token_to_id(mark)
        return f"<[{token}]>" if token is not None and self.tokens.is_special_token(token) else None


def _arguments_rule(function: Mapping[str, Any], param: str) -> str:
    """Only a strict tool is refused. Another's schema is followed as far as it can be."""
    schema = ANY_OBJECT | function.get("parameters", {})
    if schema.get("properties") == {}:  # a tool that takes nothing
        schema = {"additionalProperties": False} | schema
    if function.get("strict"):
        if schema["type"] != "object":
            raise InvalidRequest(f"the `type` of {param} must be object", param)
        return schema_rule(schema, param)
    for attempt in (schema, without_patterns(schema)):
        with suppress(InvalidRequest):
            return schema_rule(attempt | ANY_OBJECT, param, lenient=True)
    return schema_rule(ANY_OBJECT, param)


def _literal(text: str) -> str:
    return json.dumps(text)
