"""Transcription by a language model that reads audio embeddings: one prompt for each window."""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from functools import partial

from tokenizers import Tokenizer

from omni_ray.engines.base import Engine
from omni_ray.engines.logprobs import LogprobRecorder
from omni_ray.engines.prompt import Prompt
from omni_ray.engines.sampling import Sampling, rng_at
from omni_ray.errors import ContextTooLong
from omni_ray.messages import (
    Embeddings,
    EncodedMedia,
    Stream,
    TranscribeOptions,
    TranscriptChunk,
    WindowEvidence,
)
from omni_ray.models.common.token_logprobs import TokenSpeller
from omni_ray.payload import Array
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import Call, Thinker
from omni_ray.text.loops import cut_loop
from omni_ray.text.scripts import starts_unspaced

# Room for fast speech in any script, and for a header.
TOKENS_PER_SECOND, SPARE_TOKENS = 25, 24
WINDOWS_AT_ONCE = 8


class Transcriber(Thinker, ABC):
    """A thinker for `transcribe`. A family gives the prompt, and parses the output."""

    def __init__(
        self, engine: Engine, stop_tokens: frozenset[int], tokenizer: Tokenizer | None = None
    ) -> None:
        """Without its `tokenizer`, it reports no log probabilities."""
        self._engine = engine
        self._stop_tokens = stop_tokens
        self._speller = TokenSpeller(tokenizer, min(stop_tokens)) if tokenizer else None

    @abstractmethod
    async def prompt(self, request: TranscribeOptions, audio: Array) -> Prompt: ...

    @abstractmethod
    def read(self, tokens: Sequence[int]) -> tuple[str, str | None]:
        """The transcript, and the code of the language if the model named one."""

    def transcribe(
        self, call: Call, options: TranscribeOptions, windows: AsyncIterator[EncodedMedia]
    ) -> Stream[TranscriptChunk]:
        transcribe_window = partial(self._window, options, call.seed)
        return in_order(numbered(windows, call.consumed), transcribe_window, WINDOWS_AT_ONCE)

    def check_health(self) -> None:
        self._engine.check_health()

    async def _window(
        self, options: TranscribeOptions, seed: int, item: tuple[int, EncodedMedia]
    ) -> TranscriptChunk:
        number, window = item
        prompt = await self.prompt(options, Embeddings.of(window.bulk).rows)
        room = math.ceil(window.seconds * TOKENS_PER_SECOND) + SPARE_TOKENS
        if len(prompt.tokens) + room > (context := self._engine.context):
            problem = f"the prompt and the audio exceed the context of {context} tokens"
            raise ContextTooLong(problem, "prompt")
        sampling = Sampling(
            max_tokens=room,
            seed=int(rng_at(seed, "window", number).integers(2**63)),
            temperature=options.temperature,
            stop_tokens=self._stop_tokens,
            logprobs=LogprobRecorder(top=0) if options.logprobs else None,
        )
        async with aclosing(self._engine.generate(prompt, sampling)) as steps:
            tokens = [token async for step in steps for token in step]
        # Only a text that overruns its audio is a loop.
        has_ended, generated = tokens[-1] in self._stop_tokens, len(tokens)
        tokens = tokens[:-1] if has_ended else cut_loop(tokens)
        text, language = self.read(tokens)
        if (text := text.strip()) and not starts_unspaced(text):
            text = f" {text}"
        logprobs = None
        if sampling.logprobs and self._speller:
            scores = [sampling.logprobs.scores[n].logprob for n in range(len(tokens))]
            logprobs = await asyncio.to_thread(self._speller.logprobs, text, tokens, scores)
        return TranscriptChunk(
            offset=number,
            consumed=number + 1,
            text=text,
            tokens=tokens,
            language=options.language or language,
            start=window.start,
            end=window.start + window.seconds,
            logprobs=logprobs,
            evidence=WindowEvidence(looped=not has_ended and len(tokens) < generated),
        )
