"""A chat's audio and pictures: as they are for a model with senses, or else as text."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from omni_ray.api.clips import Clips, Source, windows_of
from omni_ray.api.exchange import Exchange
from omni_ray.api.transcription import joined_text
from omni_ray.errors import ContextTooLong, InvalidRequest
from omni_ray.media.recording import Recording
from omni_ray.payload import Payload
from omni_ray.stages import ModelSpec
from omni_ray.streams import in_order, stream_of

CLIPS_AT_ONCE = 4


@dataclass(frozen=True)
class Attachment:
    kind: str  # audio, image or video
    source: Source
    param: str


async def sensed(
    exchange: Exchange, attached: Sequence[Attachment], spec: ModelSpec
) -> list[Payload]:
    """What cannot fit the model's context is refused here, before any model works on it."""
    senses = spec.senses
    assert senses and spec.hearing
    clips, media, tokens = Clips(exchange), [], 0.0

    def spend(more: float, param: str) -> None:
        nonlocal tokens
        if (tokens := tokens + more) > senses.context:
            problem = f"the media need {tokens:.0f} tokens; the model's context is {senses.context}"
            raise ContextTooLong(problem, param)

    for item in attached:
        if item.kind == "audio":
            recording = await clips.recording(item.source, item.param, spec.hearing)
            spend(recording.seconds * senses.audio_tokens_per_second, item.param)
            audio = await asyncio.to_thread(recording.read, 0, recording.samples)
            media.append(Payload(audio=audio, sample_rate=recording.sample_rate))
        else:
            media.append(
                await clips.pictures(item.source, item.param, senses, item.kind == "video")
            )
            frames, height, width, _ = media[-1].array("frames").shape
            steps = math.ceil(frames / senses.frames_per_token)
            spend(steps * height * width / (senses.pixels_per_token or senses.unit**2), item.param)
    return media


async def transcribed(exchange: Exchange, attached: Sequence[Attachment]) -> list[str]:
    pipeline = exchange.service.pipeline
    for item in attached:
        if item.kind != "audio":
            raise InvalidRequest(f"{item.param}: the served models take no {item.kind}", item.param)
    hearing = pipeline.spec("transcribe", param=attached[0].param).hearing
    assert hearing
    clips = Clips(exchange)
    # All are decoded first, so that a bad one is found before any model works.
    recordings = [await clips.recording(item.source, item.param, hearing) for item in attached]

    async def transcribe(recording: Recording) -> str:
        windows = windows_of(recording, hearing, exchange.service.media_pool)
        chunks = pipeline.transcribe(exchange.job(), windows, {})
        async with aclosing(chunks):
            return joined_text([window async for window in chunks])

    async with aclosing(in_order(stream_of(recordings), transcribe, CLIPS_AT_ONCE)) as texts:
        return [text async for text in texts]
