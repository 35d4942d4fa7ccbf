"""Whisper's thinker: one chunk of transcript for each encoded window."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial

from omni_ray.checkpoint import Checkpoint
from omni_ray.messages import EncodedMedia, Stream, TranscribeOptions, TranscriptChunk
from omni_ray.models.common.token_logprobs import TokenSpeller
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.decode_pass import WindowRequest
from omni_ray.models.whisper.decoder import WindowDecoder
from omni_ray.models.whisper.evidence import evidence_of
from omni_ray.models.whisper.messages import EncoderStates
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.models.whisper.words import timed_words
from omni_ray.runtime.streams import in_bursts, in_order, numbered
from omni_ray.stages import AudioInputSpec, Call, Runtime, Thinker

# Seconds. A CPU encodes a file's windows one by one, and decodes four in the time of two. So they
# wait to share a batch.
LONGEST_WINDOW_HOLD = 1.5


class WhisperThinker(Thinker):
    """Decodes several windows at once. Each has its own language, unless the request gives one."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        options: WhisperOptions,
        audio_input: AudioInputSpec,
        runtime: Runtime,
    ) -> None:
        self._vocabulary = Vocabulary(checkpoint, audio_input.languages)
        self._speller = TokenSpeller(self._vocabulary.tokenizer, self._vocabulary.end)
        self._decoder = WindowDecoder(checkpoint, self._vocabulary, options, runtime)
        self._at_once = max(4, options.max_batch_on(runtime) // 2)  # of one request's windows
        self._longest_hold = 0 if runtime.gpus else LONGEST_WINDOW_HOLD

    async def transcribe(
        self, call: Call, options: TranscribeOptions, windows: AsyncIterator[EncodedMedia]
    ) -> Stream[TranscriptChunk]:
        prompt = tuple[int, ...]()
        if options.prompt:
            prompt = await asyncio.to_thread(self._vocabulary.prompt, options.prompt)
        transcribe_window = partial(self._window, options, prompt, call.seed)
        numbers = numbered(windows, call.consumed)
        async with (
            aclosing(in_bursts(numbers, self._at_once, self._longest_hold)) as items,
            aclosing(in_order(items, transcribe_window, self._at_once)) as chunks,
        ):
            async for chunk in chunks:
                yield chunk

    def check_health(self) -> None:
        self._decoder.engine.check_health()

    async def _window(
        self,
        options: TranscribeOptions,
        prompt: tuple[int, ...],
        seed: int,
        item: tuple[int, EncodedMedia],
    ) -> TranscriptChunk:
        number, window = item
        encoded = EncoderStates.of(window.bulk)
        request = WindowRequest(
            encoded,
            window.seconds,
            options,
            options.language,
            prompt,
            seed + number,
            locates=encoded.utterances is not None,
        )
        hypothesis = await self._decoder.decode(request)
        tokenizer, tokens = self._vocabulary.tokenizer, hypothesis.tokens
        text, words, logprobs = tokenizer.decode(tokens), None, None
        if hypothesis.attention:
            words = await asyncio.to_thread(
                timed_words, tokenizer, tokens, hypothesis.attention, window.seconds, window.start
            )
        if options.logprobs:
            scores = hypothesis.logprobs[: len(tokens)]
            logprobs = await asyncio.to_thread(self._speller.logprobs, text, tokens, scores)
        return TranscriptChunk(
            offset=number,
            consumed=number + 1,
            text=text,
            tokens=tokens,
            language=hypothesis.language if tokens else options.language,
            start=window.start,
            end=window.start + window.seconds,
            logprob=hypothesis.logprob,
            no_speech=hypothesis.no_speech,
            words=words,
            language_probability=hypothesis.language_probability if tokens else None,
            ending=hypothesis.ending,
            logprobs=logprobs,
            evidence=await evidence_of(self._decoder, self._vocabulary, request, hypothesis),
        )
