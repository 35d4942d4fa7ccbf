"""Generates a chat reply on any engine: sampling options, streamed text and tool calls."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import aclosing
from typing import Any

from tokenizers.decoders import DecodeStream

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import Engine
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ContextTooLong, InvalidRequest
from omni_ray.messages import ChatOptions, ReplyChunk, Stream, ToolInvocation
from omni_ray.models.common.prompt_builder import PromptBuilder, RenderedPrompt
from omni_ray.stages import Call
from omni_ray.text.reasoning import THINK_MARKS, ReasoningFilter
from omni_ray.text.reply import CALL_OPENERS, ParsedToolCall, ReplyParser

# OpenAI's default of 1 makes small models ramble.
TEMPERATURE = 0.7
REPLY_SHARE = 4  # `leave_room` keeps a quarter of the context free
MODEL_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class GeneratedChunk(ReplyChunk):
    """A reply's chunk, with what an omni thinker needs to feed its talker."""

    shown: int  # the tokens so far whose text has all been sent
    reasoning: int = 0  # the first tokens, which are a think block and must not be spoken
    complete: bool = False  # the engine will give no more


class ChatGenerator:
    """The part of a thinker that every chat model shares. `ends` are extra stop tokens."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        prompter: PromptBuilder,
        engine: Engine,
        ends: Collection[int] = (),
    ) -> None:
        self.prompter, self.engine = prompter, engine
        generation = checkpoint.optional_json("generation_config.json")
        given = {key: generation[key] for key in MODEL_DEFAULTS if generation.get(key) is not None}
        self._defaults = {"temperature": TEMPERATURE} | given
        config = checkpoint.json("config.json")
        sources = (generation, config, config.get("text_config") or {})
        eos = [source.get("eos_token_id") for source in sources]
        self.stop_tokens = _flatten([*eos, *ends, prompter.tokenizer.eos_token_id])
        self._tokenizer = prompter.tokenizer.backend_tokenizer
        added = self._tokenizer.get_added_tokens_decoder().items()
        special = {n for n, token in added if token.special and token.content not in CALL_OPENERS}
        self._hidden_tokens = self.stop_tokens | special
        marks = {*THINK_MARKS, *THINK_MARKS.values()}
        self._think_tokens = frozenset(n for n, token in added if token.content in marks)

    async def render(self, call: Call) -> RenderedPrompt:
        """Apply the chat template and tokenise, off the event loop."""
        return await asyncio.to_thread(
            lambda: self.prompter.build(ChatOptions.of(call.request).conversation)
        )

    async def generate(
        self, call: Call, rendered: RenderedPrompt, prompt: Prompt
    ) -> Stream[GeneratedChunk]:
        """Generate the tokens that follow `call.emitted`, as text and tool calls."""
        options = ChatOptions.of(call.request)
        emitted = [ReplyChunk.of(chunk) for chunk in call.emitted]
        if emitted and emitted[-1].finish_reason:
            return
        sampling = self._sampling(options, call.seed, len(prompt.tokens))
        reply = _Detokeniser(
            self._tokenizer, self._hidden_tokens, self._think_tokens, rendered, options.stop
        )
        for chunk in emitted:
            reply.add(chunk.tokens)
        if not reply.parser.stopped:
            steps = self.engine.generate(prompt, sampling, tuple(reply.tokens))
            async with aclosing(steps):
                async for tokens in steps:
                    offset, text = len(reply.tokens), reply.add(tokens)
                    yield GeneratedChunk(
                        offset=offset,
                        text=text,
                        tokens=reply.tokens[offset:],
                        shown=reply.shown,
                        reasoning=reply.reasoning,
                        complete=sampling.complete(reply.tokens),
                    )
                    if reply.parser.stopped:
                        break
        rest, calls = reply.finish()
        invocations = [ToolInvocation(name=it.name, arguments=it.arguments) for it in calls]
        stopped = reply.parser.stopped or reply.tokens[-1] in self.stop_tokens
        yield GeneratedChunk(
            offset=len(reply.tokens),
            text=rest,
            tokens=(),
            complete=sampling.complete(reply.tokens),
            shown=reply.shown if calls or reply.parser.stopped else len(reply.tokens),
            reasoning=reply.reasoning,
            tool_calls=invocations or None,
            finish_reason="tool_calls" if calls else "stop" if stopped else "length",
            prompt_tokens=len(prompt.tokens),
        )

    def _sampling(self, options: ChatOptions, seed: int, prompt_tokens: int) -> Sampling:
        context, vocabulary = self.engine.context, self.engine.vocabulary
        max_tokens = context if options.max_tokens is None else options.max_tokens
        # A caller that can shorten its prompt would rather do that than have the reply cut.
        room = min(max_tokens, context // REPLY_SHARE) if options.leave_room else 1
        if prompt_tokens + max(room, 1) > context:
            problem = f"the messages are {prompt_tokens} tokens; the model's context is {context}"
            raise ContextTooLong(problem, "messages")
        bias = dict(options.logit_bias)
        if any(not 0 <= token < vocabulary for token in bias):
            raise InvalidRequest(f"the model's tokens are 0 to {vocabulary - 1}", "logit_bias")
        return Sampling(
            max_tokens=min(max_tokens, context - prompt_tokens),
            seed=seed,
            logit_bias=bias,
            stop_tokens=self.stop_tokens,
            **{**self._defaults, **(options.sampling or {})},
        )


class _Detokeniser:
    def __init__(
        self,
        tokenizer: Any,
        hidden: frozenset[int],
        think_marks: frozenset[int],
        rendered: RenderedPrompt,
        stops: Sequence[str],
    ) -> None:
        self.tokens: list[int] = []
        self.shown = self.reasoning = 0
        self.parser = ReplyParser(stops, rendered.tools)
        self._filter = ReasoningFilter(rendered.think_closer)
        self.parser.feed(self._filter.feed(rendered.prefill))
        self._tokenizer, self._hidden_tokens, self._think_marks = tokenizer, hidden, think_marks
        self._decoder = DecodeStream(skip_special_tokens=False)

    def add(self, tokens: Sequence[int]) -> str:
        """Append tokens, up to any stop string. Returns the text that may now be shown."""
        text = ""
        for token in tokens:
            self.tokens.append(token)
            is_mark = token in self._think_marks and not self._filter.answering
            if is_mark or token not in self._hidden_tokens:
                piece = self._decoder.step(self._tokenizer, token) or ""
                text += self.parser.feed(self._filter.feed(piece))
                if self._filter.thinking or (piece and self._filter.dropped_all):
                    self.reasoning = len(self.tokens)
            if self.parser.stopped:
                break
            if not (self.parser.holding or self._filter.holding):
                self.shown = len(self.tokens)
        return text

    def finish(self) -> tuple[str, list[ParsedToolCall]]:
        """The rest of the text, and the tool calls."""
        text = self.parser.feed(self._filter.finish())
        rest, calls = self.parser.finish()
        return text + rest, calls


def _flatten(tokens: list[int | list[int] | None]) -> frozenset[int]:
    lists = ([token] if isinstance(token, int) else token or [] for token in tokens)
    return frozenset(token for listed in lists for token in listed)
