"""Encoded windows in, one chunk of transcript for each out."""

import asyncio
from contextlib import aclosing

from omni_ray.checkpoint import Checkpoint
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.decoder import Decoder, Heard
from omni_ray.models.whisper.reading import Window
from omni_ray.models.whisper.vocabulary import Vocabulary
from omni_ray.models.whisper.words import timed_words
from omni_ray.payload import Payload
from omni_ray.runtime.streams import in_order, numbered
from omni_ray.stages import AudioInputSpec, Call, Chunks, Runtime


class WhisperThinker:
    def __init__(
        self,
        checkpoint: Checkpoint,
        options: WhisperOptions,
        audio_input: AudioInputSpec,
        runtime: Runtime,
    ) -> None:
        self._known = Vocabulary(checkpoint, audio_input.languages)
        self._decoder = Decoder(checkpoint, self._known, options, runtime)

    async def run(self, call: Call) -> Chunks:
        request, prompt = call.request, tuple[int, ...]()
        if text := request.option("prompt", str, ""):
            prompt = await asyncio.to_thread(self._known.prompt, text)
        # The first window with words in it decides the language of the rest.
        language = (call.emitted[-1] if call.emitted else request).option("language", str, None)
        deciding = asyncio.Lock()

        async def decode(number: int, encoded: Payload) -> Heard:
            window = Window(
                encoded.bulk.array("states"),
                encoded.bulk.array("bias"),
                encoded.need("seconds", float),
                language,
                prompt,
                request.option("translate", bool, False),
                request.option("temperature", float, 0.0),
                request.need("seed", int) + number,
                request.option("words", bool, False),
            )
            return await self._decoder.decode(window)

        async def transcribe(item: tuple[int, Payload]) -> Payload:
            nonlocal language
            async with deciding:
                if not language:
                    heard = await decode(*item)
                    language = heard.language if heard.tokens else None
                    return await self._chunk(*item, heard, language)
            return await self._chunk(*item, await decode(*item), language)

        windows = numbered(call.inputs, call.consumed)
        async with aclosing(in_order(windows, transcribe, at_once=4)) as chunks:
            async for chunk in chunks:
                yield chunk

    def check_health(self) -> None:
        self._decoder.engine.check_health()

    async def _chunk(
        self, number: int, encoded: Payload, heard: Heard, language: str | None
    ) -> Payload:
        start, seconds = encoded.need("start", float), encoded.need("seconds", float)
        tokenizer, words = self._known.tokenizer, None
        if heard.attention:
            timed = await asyncio.to_thread(
                timed_words, tokenizer, heard.tokens, heard.attention, seconds
            )
            words = [w | {"start": start + w["start"], "end": start + w["end"]} for w in timed]
        return Payload(
            offset=number,
            consumed=number + 1,
            text=tokenizer.decode(heard.tokens),
            tokens=heard.tokens,
            language=language,
            start=start,
            end=start + seconds,
            logprob=heard.logprob,
            no_speech=heard.no_speech,
            words=words,
        )
