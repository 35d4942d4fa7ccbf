"""Writes a reply, token by token, on whichever engine suits the model."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import asdict
from typing import Any

from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

from omni_ray.checkpoint import TOKENIZER_FILES, Checkpoint
from omni_ray.engines.base import EngineOptions, load_engine
from omni_ray.engines.sampling import Sampling
from omni_ray.errors import ContextTooLong, InvalidRequest
from omni_ray.models.chat_llm.prompt import Prompt, Prompter
from omni_ray.payload import Payload
from omni_ray.stages import Call, Chunks, Runtime
from omni_ray.text.reply import CALL_OPENERS, ReplyReader

# OpenAI's default of 1 makes small models ramble.
TEMPERATURE = 0.7
MODEL_DEFAULTS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class ChatThinker:
    def __init__(
        self,
        checkpoint: Checkpoint,
        options: EngineOptions,
        templates: Mapping[str, str],
        runtime: Runtime,
    ) -> None:
        folder = checkpoint.gather(TOKENIZER_FILES)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._tokenizer = tokenizer.backend_tokenizer
        self._prompter = Prompter(tokenizer, templates)
        self._prompter.build('{"messages": [{"role": "user", "content": "Hello"}]}')
        generation = checkpoint.optional_json("generation_config.json")
        self._defaults = {"temperature": TEMPERATURE} | {
            key: generation[key] for key in MODEL_DEFAULTS if generation.get(key) is not None
        }
        ends = [
            source.get("eos_token_id") for source in (generation, checkpoint.json("config.json"))
        ]
        self._stop_tokens = _flatten([*ends, tokenizer.eos_token_id])
        self._hidden = self._stop_tokens | {
            number
            for number, token in self._tokenizer.get_added_tokens_decoder().items()
            if token.special and token.content not in CALL_OPENERS
        }
        self._engine = load_engine(checkpoint, options, runtime)

    async def run(self, call: Call) -> Chunks:
        if call.emitted and "finish_reason" in call.emitted[-1]:
            return
        request = call.request
        prompt = await asyncio.to_thread(self._prompter.build, request.need("conversation", str))
        sampling = self._sampling(request, len(prompt.tokens))
        reply = _Reply(self._tokenizer, self._hidden, prompt, request.option("stop", tuple, ()))
        for chunk in call.emitted:
            reply.add(chunk.need("tokens", tuple))
        if not reply.reader.stopped:
            generated = self._engine.generate(prompt.tokens, sampling, tuple(reply.tokens))
            async with aclosing(generated):
                async for tokens in generated:
                    yield reply.add(tokens)
                    if reply.reader.stopped:
                        break
        rest, calls = reply.reader.finish()
        ended = reply.reader.stopped or reply.tokens[-1] in self._stop_tokens
        yield Payload(
            offset=len(reply.tokens),
            text=rest,
            tokens=(),
            tool_calls=[asdict(call) for call in calls] or None,
            finish_reason="tool_calls" if calls else "stop" if ended else "length",
            prompt_tokens=len(prompt.tokens),
        )

    def check_health(self) -> None:
        self._engine.check_health()

    def _sampling(self, request: Payload, prompt_tokens: int) -> Sampling:
        context, vocabulary = self._engine.context, self._engine.vocabulary
        if prompt_tokens >= context:
            problem = f"the messages are {prompt_tokens} tokens; the model's context is {context}"
            raise ContextTooLong(problem, "messages")
        bias = dict(request.option("logit_bias", tuple, ()))
        if any(not 0 <= token < vocabulary for token in bias):
            raise InvalidRequest(f"the model's tokens are 0 to {vocabulary - 1}", "logit_bias")
        return Sampling(
            max_tokens=min(request.option("max_tokens", int, context), context - prompt_tokens),
            seed=request.need("seed", int),
            logit_bias=bias,
            stop_tokens=self._stop_tokens,
            **{**self._defaults, **request.option("sampling", Payload, Payload())},
        )


class _Reply:
    def __init__(
        self, tokenizer: Any, hidden: frozenset[int], prompt: Prompt, stops: Sequence[str]
    ) -> None:
        self.tokens: list[int] = []
        self.reader = ReplyReader(stops, prompt.tools)
        self.reader.feed(prompt.prefill)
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
        return Payload(offset=offset, text=text, tokens=self.tokens[offset:])


def _flatten(tokens: list[int | list[int] | None]) -> frozenset[int]:
    lists = ([token] if isinstance(token, int) else token or [] for token in tokens)
    return frozenset(token for listed in lists for token in listed)
