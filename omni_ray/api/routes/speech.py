"""POST /v1/audio/speech"""

import asyncio
import base64
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import IO, Any

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import check_length, read_json
from omni_ray.api.openapi import gives, takes
from omni_ray.api.outputs.audio import AudioOutputStream
from omni_ray.api.outputs.streaming import ByteStreamResponse, Events, event_stream
from omni_ray.api.schemas import InlineAudio
from omni_ray.api.schemas.chat import Url
from omni_ray.api.schemas.speech import SpeechRequest
from omni_ray.errors import InvalidRequest
from omni_ray.media.encode import FORMATS, check_rate
from omni_ray.media.recording import scratch_file
from omni_ray.media.samples import MOST_BYTES
from omni_ray.pipeline import Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.stages import Chunks, ModelSpec, Sample
from omni_ray.text.marks import WordMark
from omni_ray.voices.resolution import named_voice, read_clip, require_cloning, with_text

router = APIRouter()
AUDIO_TOKENS_PER_SECOND = 50
LONGEST_INSTRUCTIONS = 4096
SCHEME = re.compile(r"[A-Za-z]{1,16}:")


@router.post(
    "/v1/audio/speech",
    openapi_extra=takes({"application/json": SpeechRequest}),
    responses=gives([*(kind.content_type for kind in FORMATS.values()), "text/event-stream"]),
    response_class=Response,
)
async def create_speech(request: Request) -> Response:
    """Speak a text. The audio streams as it is made."""
    context = RequestContext.of(request)
    service = context.service
    limit = service.args.limits.speech_characters
    asked = await read_json(request, SpeechRequest, limit, MOST_BYTES)
    spec = service.model("speak", asked.model)
    check_length(len(asked.input), limit, "input")
    check_rate(asked.response_format, asked.sample_rate)
    if not asked.input:
        raise InvalidRequest("input is empty", "input")
    if asked.word_timestamps and not spec.supports_speed:
        raise InvalidRequest(f"'{spec.name}' cannot time its words", "word_timestamps")
    if asked.word_timestamps and not asked.wants_events:
        raise InvalidRequest("word_timestamps needs `stream_format: sse`", "word_timestamps")
    voice = await _voice(context, asked, spec)
    chunks = service.pipeline.speak(
        context.job(asked.seed), stream_of([{"text": asked.input}]), voice
    )
    await context.resources.enter_async_context(aclosing(chunks))

    file = None
    if asked.response_format == "flac" and not asked.wants_events:
        # Many readers refuse a FLAC file whose header lacks its length.
        file = context.resources.enter_context(scratch_file())
    speed = 1.0 if spec.supports_speed else asked.speed
    playback = AudioOutputStream(
        context, "speech", asked.response_format, asked.sample_rate, file, speed
    )
    if asked.wants_events:
        return event_stream(context, _events(chunks, playback, asked), "speech.audio.error")
    body = _whole(chunks, playback, file) if file else _audio(chunks, playback)
    return ByteStreamResponse(body, FORMATS[asked.response_format].content_type)


async def _voice(context: RequestContext, asked: SpeechRequest, spec: ModelSpec) -> Voice:
    service, instructions = context.service, asked.instructions.strip()
    sample: Sample | None
    if spec.cloning:
        check_length(len(instructions), LONGEST_INSTRUCTIONS, "instructions")
    if given := asked.ref_audio:
        require_cloning(spec, "ref_audio")
        source = Url(url=given) if SCHEME.match(given) else InlineAudio(data=given)
        name, sample = "", Sample(await read_clip(context, source, "ref_audio"))
    else:
        param = "speaker" if asked.speaker else "voice"
        name, sample = await named_voice(service, asked.speaker or asked.voice, param)
    if sample and asked.cross_lingual:
        sample = Sample(sample.clip)
    elif sample and (text := asked.ref_text.strip()):
        sample = Sample(sample.clip, text)
    else:
        sample = await with_text(service, context.job(), sample)
    return Voice(name, asked.speed, asked.word_timestamps, sample, instructions)


async def _audio(chunks: Chunks, playback: AudioOutputStream) -> AsyncGenerator[bytes, None]:
    async for chunk in chunks:
        yield await playback.add(chunk)
    yield await playback.finish()


async def _whole(
    chunks: Chunks, playback: AudioOutputStream, file: IO[bytes]
) -> AsyncGenerator[bytes, None]:
    async for chunk in chunks:
        await playback.add(chunk)
    await playback.finish()
    file.seek(0)
    while data := await asyncio.to_thread(file.read, 2**18):
        yield data


async def _events(chunks: Chunks, playback: AudioOutputStream, asked: SpeechRequest) -> Events:
    async for chunk in chunks:
        event = _delta(await playback.add(chunk))
        if asked.word_timestamps:
            event["word_timestamps"] = [
                WordMark(**w).shown for w in chunk.option("words", tuple, ())
            ]
        yield event
    if rest := await playback.finish():
        yield _delta(rest) | ({"word_timestamps": []} if asked.word_timestamps else {})
    heard, spoken = len(asked.input), round(playback.seconds * AUDIO_TOKENS_PER_SECOND)
    usage = {"input_tokens": heard, "output_tokens": spoken, "total_tokens": heard + spoken}
    yield {"type": "speech.audio.done", "usage": usage}


def _delta(audio: bytes) -> dict[str, Any]:
    return {"type": "speech.audio.delta", "audio": base64.b64encode(audio).decode()}
