"""Encoded windows in, one chunk of transcript for each out."""

import asyncio
from contextlib import aclosing

import numpy as np

from omni_ray.checkpoint import Checkpoint
from omni_ray.engines.worker import Worker
from omni_ray.models.whisper import WhisperOptions
from omni_ray.models.whisper.decoder import Decoder, Heard, Window
from omni_ray.payload import Payload
from omni_ray.stages import Call, Chunks, Hearing, Runtime
from omni_ray.streams import in_order, numbered


class WhisperThinker:
    def __init__(
        self, checkpoint: Checkpoint, options: WhisperOptions, hearing: Hearing, runtime: Runtime
    ) -> None:
        multilingual = len(hearing.languages) > 1
        self._decoder = Decoder(checkpoint, multilingual, options.precision, runtime.threads)
        self._worker = Worker(self._decoder.decode, runtime, options.max_batch)
        config = checkpoint.json("config.json")
        states = np.zeros((config["max_source_positions"], config["d_model"]), np.float32)
        self._worker.warm_up(Window(states, seconds=0.1))

    async def run(self, call: Call) -> Chunks:
        request = call.request
        prompt = await asyncio.to_thread(self._decoder.prompt, request.option("prompt", str, ""))
        # The first window with words in it decides the language of the rest.
        language = (call.emitted[-1] if call.emitted else request).option("language", str, None)
        deciding = asyncio.Lock()

        async def decode(encoded: Payload) -> Heard:
            window = Window(
                encoded.bulk.array("states"),
                encoded.need("seconds", float),
                language,
                prompt,
                request.option("translate", bool, False),
                request.option("temperature", float, 0.0),
                request.option("words", bool, False),
            )
            return await self._worker.submit(window, kind=window.kind)

        async def transcribe(item: tuple[int, Payload]) -> Payload:
            nonlocal language
            number, encoded = item
            async with deciding:
                if not language:
                    heard = await decode(encoded)
                    language = heard.language if heard.tokens else None
                    return _chunk(number, encoded, heard, language)
            return _chunk(number, encoded, await decode(encoded), language)

        windows = numbered(call.inputs, call.consumed)
        async with aclosing(in_order(windows, transcribe, at_once=4)) as chunks:
            async for chunk in chunks:
                yield chunk

    def check_health(self) -> None:
        self._worker.check_health()


def _chunk(number: int, encoded: Payload, heard: Heard, language: str | None) -> Payload:
    start = encoded.need("start", float)
    return Payload(
        offset=number,
        consumed=number + 1,
        text=heard.text,
        tokens=heard.tokens,
        language=language,
        start=start,
        end=start + encoded.need("seconds", float),
        logprob=heard.logprob,
        no_speech=heard.no_speech,
        words=heard.words
        and [w | {"start": start + w["start"], "end": start + w["end"]} for w in heard.words],
    )
