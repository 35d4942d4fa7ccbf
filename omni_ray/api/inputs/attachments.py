"""A chat's audio and pictures: as they are for a model with senses, or else as text."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.media import MediaLoader, MediaSource, windows_of
from omni_ray.api.routes.transcription import joined_text
from omni_ray.errors import ContextTooLong, InvalidRequest
from omni_ray.media.recording import Recording
from omni_ray.payload import Payload
from omni_ray.runtime.streams import in_order, stream_of
from omni_ray.stages import ModelSpec

CLIPS_AT_ONCE = 4


@dataclass(frozen=True)
class Attachment:
    kind: str  # audio, image or video
    source: MediaSource
    param: str


async def sensed(
    context: RequestContext, attached: Sequence[Attachment], spec: ModelSpec
) -> list[Payload]:
    """What cannot fit the model's context is refused here, before any model works on it."""
    multimodal = spec.multimodal
    assert multimodal and spec.audio_input
    clips, media, tokens = MediaLoader(context), [], 0.0

    def spend(more: float, param: str) -> None:
        nonlocal tokens
        if (tokens := tokens + more) > multimodal.context:
            problem = (
                f"the media need {tokens:.0f} tokens; the model's context is {multimodal.context}"
            )
            raise ContextTooLong(problem, param)

    for item in attached:
        if item.kind == "audio":
            recording = await clips.recording(item.source, item.param, spec.audio_input)
            spend(recording.seconds * multimodal.audio_tokens_per_second, item.param)
            audio = await asyncio.to_thread(recording.read, 0, recording.samples)
            media.append(Payload(audio=audio, sample_rate=recording.sample_rate))
        else:
            media.append(
                await clips.pictures(item.source, item.param, multimodal, item.kind == "video")
            )
            frames, height, width, _ = media[-1].array("frames").shape
            steps = math.ceil(frames / multimodal.frames_per_token)
            spend(
                steps * height * width / (multimodal.pixels_per_token or multimodal.unit**2),
                item.param,
            )
    return media


async def transcribed(context: RequestContext, attached: Sequence[Attachment]) -> list[str]:
    pipeline = context.service.pipeline
    for item in attached:
        if item.kind != "audio":
            raise InvalidRequest(f"{item.param}: the served models take no {item.kind}", item.param)
    audio_input = pipeline.spec("transcribe", param=attached[0].param).audio_input
    assert audio_input
    clips = MediaLoader(context)
    # All are decoded first, so that a bad one is found before any model works.
    recordings = [await clips.recording(item.source, item.param, audio_input) for item in attached]

    async def transcribe(recording: Recording) -> str:
        windows = windows_of(recording, audio_input, context.service.media_pool)
        chunks = pipeline.transcribe(context.job(), windows, {})
        async with aclosing(chunks):
            return joined_text([window async for window in chunks])

    async with aclosing(in_order(stream_of(recordings), transcribe, CLIPS_AT_ONCE)) as texts:
        return [text async for text in texts]
