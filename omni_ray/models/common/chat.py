"""Generates a chat reply on any engine: sampling options, streamed text and tool calls."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import aclosing
from dataclasses import replace

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import Engine
from omni_ray.engines.logprobs import LogprobRecorder, TokenScores
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ContextTooLong, InvalidRequest
from omni_ray.messages import (
    REPLY_SHARE,
    ChatOptions,
    ReplyChunk,
    SampledLogprob,
    Stream,
    TokenLogprob,
    ToolInvocation,
)
from omni_ray.models.common.grammar import ReplyGrammars
from omni_ray.models.common.prompt_builder import PromptBuilder, RenderedPrompt
from omni_ray.models.common.reply_text import ReplyText, ReplyVocabulary
from omni_ray.stages import Call
from omni_ray.text.reply import has_calls

# OpenAI's default of 1 makes small models ramble.
TEMPERATURE = 0.7
MODEL_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class GeneratedChunk(ReplyChunk):
    """A reply's chunk, with what an omni thinker needs to feed its talker."""

    shown: int  # the tokens so far whose text has all been sent
    reasoning: int = 0  # the first tokens, which are a think block and must not be spoken
    complete: bool = False  # the engine will give no more
    scored: Sequence[SampledLogprob] | None = None  # each of `tokens`, whether it is shown or not


class ChatGenerator:
    """The part of a thinker that every chat model shares. `ends` are extra stop tokens.

    A reply is sent `by_clause` unless a talker wants each token as soon as there is one.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        prompter: PromptBuilder,
        engine: Engine,
        ends: Collection[int] = (),
        by_clause: bool = False,
    ) -> None:
        self.prompter, self.engine, self._by_clause = prompter, engine, by_clause
        generation = checkpoint.optional_json("generation_config.json")
        given = {key: generation[key] for key in MODEL_DEFAULTS if generation.get(key) is not None}
        self._defaults = {"temperature": TEMPERATURE} | given
        config = checkpoint.json("config.json")
        sources = (generation, config, config.get("text_config") or {})
        eos = [source.get("eos_token_id") for source in sources]
        self.stop_tokens = _flatten([*eos, *ends, prompter.tokenizer.eos_token_id])
        tokenizer = prompter.tokenizer.backend_tokenizer
        self._vocabulary = ReplyVocabulary(tokenizer, self.stop_tokens)
        self._grammars = ReplyGrammars(tokenizer, engine.vocabulary, self.stop_tokens)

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
        emitted = [GeneratedChunk.of(chunk) for chunk in call.emitted]
        if emitted and emitted[-1].finish_reason:
            return
        if options.count_only:
            size = len(prompt.tokens)
            yield GeneratedChunk(
                offset=0, text="", shown=0, finish_reason="stop", prompt_tokens=size
            )
            return
        sampling = self._sampling(options, call.seed, len(prompt.tokens))
        if _needs_grammar(options):
            make = self._grammars.constraint
            constraint = await asyncio.to_thread(make, options.conversation, rendered)
            sampling = replace(sampling, constraint=constraint)
        reply = ReplyText(self._vocabulary, rendered, options)
        for chunk in emitted:
            reply.add(chunk.tokens)
        scored = [entry for chunk in emitted for entry in chunk.scored or ()]

        def chunk_from(offset: int, text: str, shown_before: int) -> GeneratedChunk:
            tokens = reply.tokens
            chunk = GeneratedChunk(
                offset=offset,
                text=text,
                tokens=tokens[offset:],
                shown=reply.shown,
                reasoning=reply.reasoning,
                complete=sampling.complete(tokens),
            )
            if not (recorder := sampling.logprobs):
                return chunk
            for n in range(offset, len(tokens)):
                scored.append(self._scored(tokens[n], recorder.scores.pop(n)))
            newly_shown = range(max(shown_before, reply.reasoning), reply.shown)
            logprobs = [scored[n] for n in newly_shown if tokens[n] not in self._vocabulary.hidden]
            return replace(chunk, scored=scored[offset:], logprobs=logprobs)

        call.report_prompt(len(prompt.tokens))
        if not reply.parser.stopped:
            steps = self.engine.generate(prompt, sampling, tuple(reply.tokens))
            async with aclosing(steps):
                async for tokens in steps:
                    offset, shown = len(reply.tokens), reply.shown
                    yield chunk_from(offset, reply.add(tokens), shown)
                    if reply.parser.stopped:
                        break
        shown = reply.shown
        stopped = reply.parser.stopped or reply.tokens[-1] in sampling.stop_tokens
        ending: list[int] = []
        # A tool call is never completed like this, as it would be run with made-up arguments.
        if sampling.constraint and not stopped and reply.is_in_json:
            ending = await asyncio.to_thread(sampling.constraint.json_ending, reply.tokens)
        rest, calls = reply.finish(ending)
        stopped = stopped or reply.parser.stopped  # text that was held may have a stop string
        invocations = [ToolInvocation(name=it.name, arguments=it.arguments) for it in calls]
        yield replace(
            chunk_from(len(reply.tokens), rest, shown),
            tool_calls=invocations or None,
            finish_reason="tool_calls" if calls else "stop" if stopped else "length",
            stop_string=reply.parser.stop_string,
            prompt_tokens=len(prompt.tokens),
        )

    def _scored(self, token: int, scores: TokenScores) -> SampledLogprob:
        def spelt(token: int) -> bytes:
            return self._grammars.tokens.decode_bytes([token])

        top = [TokenLogprob(token=spelt(other), logprob=logprob) for other, logprob in scores.top]
        return SampledLogprob(token=spelt(token), logprob=scores.logprob, top=top)

    def _sampling(self, options: ChatOptions, seed: int, prompt_tokens: int) -> Sampling:
        context, vocabulary = self.engine.context, self.engine.vocabulary
        max_tokens = context if options.max_tokens is None else options.max_tokens
        # A caller that can shorten its prompt would rather do that than have the reply cut.
        room = min(max_tokens, context // REPLY_SHARE) if options.leave_room else 1
        if prompt_tokens + max(room, 1) > context:
            problem = f"the messages are {prompt_tokens} tokens; the model's context is {context}"
            raise ContextTooLong(problem, "messages")
        bias = dict(options.logit_bias)
        for param, tokens in (("logit_bias", bias), ("stop_token_ids", options.stop_tokens)):
            if any(not 0 <= token < vocabulary for token in tokens):
                raise InvalidRequest(f"the model's tokens are 0 to {vocabulary - 1}", param)
        own_stops = frozenset() if options.ignore_eos else self.stop_tokens
        return Sampling(
            max_tokens=min(max_tokens, context - prompt_tokens),
            seed=seed,
            logit_bias=bias,
            stop_tokens=own_stops.union(options.stop_tokens),
            min_tokens=min(options.min_tokens, context - prompt_tokens),
            logprobs=None if options.logprobs is None else LogprobRecorder(options.logprobs),
            ends_clause=self._vocabulary.ends_clause if self._by_clause else None,
            **{**self._defaults, **(options.sampling or {})},
        )


def _needs_grammar(options: ChatOptions) -> bool:
    conversation = options.conversation
    is_structured = bool(conversation.get("tools")) or "json_format" in conversation
    if not (options.ignore_eos or options.min_tokens):
        return is_structured or has_calls(conversation)
    if is_structured:
        param = "ignore_eos" if options.ignore_eos else "min_tokens"
        raise InvalidRequest(f"{param} cannot go with tools or JSON, which must end", param)
    return False


def _flatten(tokens: list[int | list[int] | None]) -> frozenset[int]:
    lists = ([token] if isinstance(token, int) else token or [] for token in tokens)
    return frozenset(token for listed in lists for token in listed)
