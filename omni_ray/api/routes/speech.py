"""The text-to-speech route: POST /v1/audio/speech."""

import base64
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_json
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.outputs.streaming import ByteStreamResponse, Events, event_stream
from omni_ray.api.schemas.speech import SpeechRequest
from omni_ray.api.synthesis import Synthesizer, admit_text, file_pieces, require_input, speech_usage
from omni_ray.errors import InvalidRequest
from omni_ray.media.encode import FORMATS
from omni_ray.media.recording import scratch_file
from omni_ray.media.samples import MOST_BYTES
from omni_ray.messages import Stream

router = APIRouter()
ENDPOINT = "speech"  # the metrics' label
CONTENT_TYPES = [*(kind.content_type for kind in FORMATS.values()), "text/event-stream"]
DOCS = route_docs({"application/json": SpeechRequest}, gives(CONTENT_TYPES))


@router.post("/v1/audio/speech", **DOCS)
async def create_speech(request: Request) -> Response:
    """Speak a text. The audio streams as it is made."""
    context = RequestContext.of(request)
    limit = context.service.args.limits.speech_characters
    body = await read_json(request, SpeechRequest, limit, MOST_BYTES)
    admit_text(context, len(body.input), "input")
    require_input(body.input)
    synthesizer = await Synthesizer.of(context, body)
    if body.wants_events:
        events = _events(context, synthesizer, body.input)
        return event_stream(context, events, "speech.audio.error")
    if body.word_timestamps:
        raise InvalidRequest("word_timestamps needs `stream_format: sse`", "word_timestamps")
    # Many readers refuse a FLAC file whose header lacks its length.
    audio = _whole if body.response_format == "flac" else _streamed
    content_type = FORMATS[body.response_format].content_type
    return ByteStreamResponse(audio(context, synthesizer, body.input), content_type)


async def _streamed(context: RequestContext, synthesizer: Synthesizer, text: str) -> Stream[bytes]:
    async with aclosing(synthesizer.stream(context, ENDPOINT, text)) as parts:
        async for part in parts:
            yield part.data


async def _whole(context: RequestContext, synthesizer: Synthesizer, text: str) -> Stream[bytes]:
    with scratch_file() as file:
        await synthesizer.write(context, ENDPOINT, text, file)
        async for data in file_pieces(file):
            yield data


async def _events(context: RequestContext, synthesizer: Synthesizer, text: str) -> Events:
    seconds = 0.0
    async with aclosing(synthesizer.stream(context, ENDPOINT, text)) as parts:
        async for part in parts:
            audio, seconds = base64.b64encode(part.data).decode(), part.seconds
            event: dict[str, Any] = {"type": "speech.audio.delta", "audio": audio}
            if synthesizer.fields.word_timestamps:
                event["word_timestamps"] = [mark.shown for mark in part.words]
            yield event
    yield {"type": "speech.audio.done", "usage": speech_usage(text, seconds).model_dump()}
