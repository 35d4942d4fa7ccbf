"""A chat's audio, images and video: decoded for a multimodal model, or else transcribed."""

import asyncio
import math
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.media import MediaLoader, MediaSource
from omni_ray.errors import ContextTooLong, InvalidRequest
from omni_ray.media.recording import Recording
from omni_ray.messages import AudioInput, FramesInput, MediaInput, MediaKind, TranscribeOptions
from omni_ray.pipeline.transcripts import collect_text, windows_of
from omni_ray.pipeline.usage import Quantity
from omni_ray.runtime.streams import in_order, stream_of
from omni_ray.stages import ModelSpec, MultimodalSpec

CLIPS_AT_ONCE = 4


@dataclass(frozen=True)
class Attachment:
    """A media part of a message, not yet read. `param` is its path in the request."""

    kind: MediaKind
    source: MediaSource
    param: str
    with_sound: bool = False  # the model must also hear a video's sound track


async def load_media(
    context: RequestContext, attachments: Sequence[Attachment], spec: ModelSpec
) -> list[MediaInput]:
    """Decode the attachments. What cannot fit the context is refused before any model runs."""
    multimodal = spec.multimodal
    assert multimodal and spec.audio_input
    for item in attachments:
        if item.with_sound and not multimodal.audio_in_video:
            problem = f"'{spec.name}' does not support use_audio_in_video; send an audio part too"
            raise InvalidRequest(f"{item.param}: {problem}", item.param)
    loader = MediaLoader(context)
    media: list[MediaInput] = []
    tokens = seconds = 0.0

    def spend(more: float, param: str) -> None:
        nonlocal tokens
        tokens += more
        if tokens > (limit := multimodal.context):
            problem = f"the media need {tokens:.0f} tokens; the model's context is {limit}"
            raise ContextTooLong(problem, param)

    async def audio_input(recording: Recording, param: str) -> AudioInput:
        nonlocal seconds
        spend(recording.seconds * multimodal.audio_tokens_per_second, param)
        seconds += recording.seconds
        audio = await asyncio.to_thread(recording.read, 0, recording.samples)
        return AudioInput(audio=audio, sample_rate=recording.sample_rate)

    for item in attachments:
        if item.kind == "audio":
            recording = await loader.recording(item.source, item.param, spec.audio_input)
            media.append(await audio_input(recording, item.param))
        elif item.kind == "video" and item.with_sound:
            frames, recording = await loader.video_with_sound(
                item.source, item.param, multimodal, spec.audio_input
            )
            spend(_frame_tokens(frames, multimodal), item.param)
            media.append(replace(frames, sound=await audio_input(recording, item.param)))
        else:
            moving = item.kind == "video"
            frames = await loader.pictures(item.source, item.param, multimodal, moving)
            spend(_frame_tokens(frames, multimodal), item.param)
            media.append(frames)
    context.usage.add(spec.name, Quantity.INPUT_AUDIO_SECONDS, seconds)
    return media


def _frame_tokens(media: FramesInput, multimodal: MultimodalSpec) -> float:
    count, height, width, _ = media.frames.shape
    steps = math.ceil(count / multimodal.frames_per_token)
    return float(steps * height * width / (multimodal.pixels_per_token or multimodal.patch_size**2))


async def transcribe_attachments(context: RequestContext, items: list[Attachment]) -> list[str]:
    """The text of each audio attachment, for a text-only model. Any other kind is refused."""
    pipeline = context.service.pipeline
    for item in items:
        if item.kind != "audio":
            raise InvalidRequest(f"{item.param}: the served models take no {item.kind}", item.param)
    spec = pipeline.spec("transcribe", param=items[0].param)
    audio_input = spec.audio_input
    assert audio_input
    loader = MediaLoader(context)
    # All are decoded first, so that a bad one is found before any model runs.
    recordings = [await loader.recording(item.source, item.param, audio_input) for item in items]
    longest = max(recording.seconds for recording in recordings)
    context.workload = replace(context.workload, audio_seconds=longest)

    async def transcribe(recording: Recording) -> str:
        context.usage.add(spec.name, Quantity.INPUT_AUDIO_SECONDS, recording.seconds)
        windows = windows_of(recording, audio_input, context.service.media_pool)
        return await collect_text(pipeline.transcribe(context.job(), windows, TranscribeOptions()))

    async with aclosing(in_order(stream_of(recordings), transcribe, CLIPS_AT_ONCE)) as texts:
        return [text async for text in texts]
