"""Writes a chat reply, token by token, on any engine."""

import asyncio
from collections.abc import Collection, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from tokenizers.decoders import DecodeStream

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.base import Engine
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ContextTooLong, InvalidRequest
from omni_ray.models.parts.prompter import Prompter, Rendered
from omni_ray.payload import Payload
from omni_ray.stages import Call, Chunks
from omni_ray.text.reply import CALL_OPENERS, ReplyReader

# OpenAI's default of 1 makes small models ramble.
TEMPERATURE = 0.7
REPLY_SHARE = 4  # `leave_room` keeps one part in so many of the context free
MODEL_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class Writer:
    def __init__(
        self, checkpoint: Checkpoint, prompter: Prompter, engine: Engine, ends: Collection[int] = ()
    ) -> None:
        self.prompter, self.engine = prompter, engine
        generation = checkpoint.optional_json("generation_config.json")
        self._defaults = {"temperature": TEMPERATURE} | {
            key: generation[key] for key in MODEL_DEFAULTS if generation.get(key) is not None
        }
        named = [
            source.get("eos_token_id") for source in (generation, checkpoint.json("config.json"))
        ]
        self.stop_tokens = _flatten([*named, *ends, prompter.tokenizer.eos_token_id])
        self._tokenizer = prompter.tokenizer.backend_tokenizer
        self._hidden = self.stop_tokens | {
            number
            for number, token in self._tokenizer.get_added_tokens_decoder().items()
            if token.special and token.content not in CALL_OPENERS
        }

    async def render(self, call: Call) -> Rendered:
        return await asyncio.to_thread(self.prompter.build, call.request.need("conversation", str))

    async def write(self, call: Call, rendered: Rendered, prompt: Prompt) -> Chunks:
        """A chunk's `shown` counts the tokens so far whose text has all been given out.

        It is `complete` if the engine will give no more.
        """
        if call.emitted and "finish_reason" in call.emitted[-1]:
            return
        sampling = self._sampling(call.request, len(prompt.tokens))
        stops = call.request.option("stop", tuple, ())
        reply = _Reply(self._tokenizer, self._hidden, rendered, stops)
        for chunk in call.emitted:
            reply.add(chunk.need("tokens", tuple))
        if not reply.reader.stopped:
            async with aclosing(
                self.engine.generate(prompt, sampling, tuple(reply.tokens))
            ) as steps:
                async for tokens in steps:
                    yield Payload(reply.add(tokens), complete=sampling.complete(reply.tokens))
                    if reply.reader.stopped:
                        break
        rest, calls = reply.reader.finish()
        ended = reply.reader.stopped or reply.tokens[-1] in self.stop_tokens
        yield Payload(
            offset=len(reply.tokens),
            text=rest,
            tokens=(),
            complete=sampling.complete(reply.tokens),
            shown=reply.shown if calls or reply.reader.stopped else len(reply.tokens),
            tool_calls=[asdict(call) for call in calls] or None,
            finish_reason="tool_calls" if calls else "stop" if ended else "length",
            prompt_tokens=len(prompt.tokens),
        )

    def _sampling(self, request: Payload, prompt_tokens: int) -> Sampling:
        context, vocabulary = self.engine.context, self.engine.vocabulary
        most = request.option("max_tokens", int, context)
        # A caller that can shorten its prompt would rather do that than have the reply cut.
        room = min(most, context // REPLY_SHARE) if request.option("leave_room", bool, False) else 1
        if prompt_tokens + max(room, 1) > context:
            problem = f"the messages are {prompt_tokens} tokens; the model's context is {context}"
            raise ContextTooLong(problem, "messages")
        bias = dict(request.option("logit_bias", tuple, ()))
        if any(not 0 <= token < vocabulary for token in bias):
            raise InvalidRequest(f"the model's tokens are 0 to {vocabulary - 1}", "logit_bias")
        return Sampling(
            max_tokens=min(most, context - prompt_tokens),
            seed=request.need("seed", int),
            logit_bias=bias,
            stop_tokens=self.stop_tokens,
            **{**self._defaults, **request.option("sampling", Payload, Payload())},
        )


class _Reply:
    def __init__(
        self, tokenizer: Any, hidden: frozenset[int], rendered: Rendered, stops: Sequence[str]
    ) -> None:
        self.tokens: list[int] = []
        self.shown = 0
        self.reader = ReplyReader(stops, rendered.tools)
        self.reader.feed(rendered.prefill)
        self._tokenizer = tokenizer
        self._hidden = hidden
        self._decoder = DecodeStream(skip_special_tokens=False)

    def add(self, tokens: Sequence[int]) -> Payload:
        offset, text = len(self.tokens), ""
        for token in tokens:
            self.tokens.append(token)
            if token not in self._hidden:
                text += self.reader.feed(self._decoder.step(self._tokenizer, token) or "")
            if self.reader.stopped:
                break
            if not self.reader.holding:
                self.shown = len(self.tokens)
        return Payload(offset=offset, text=text, tokens=self.tokens[offset:], shown=self.shown)


def _flatten(tokens: list[int | list[int] | None]) -> frozenset[int]:
    lists = ([token] if isinstance(token, int) else token or [] for token in tokens)
    return frozenset(token for listed in lists for token in listed)
