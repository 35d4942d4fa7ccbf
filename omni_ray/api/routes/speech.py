"""The text-to-speech route: POST /v1/audio/speech."""

import asyncio
import base64
from contextlib import aclosing
from dataclasses import replace
from typing import IO, Any

from fastapi import APIRouter, Request, Response

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import check_length, read_json
from omni_ray.api.inputs.voices import requested_voice
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.outputs.audio import AudioOutputStream
from omni_ray.api.outputs.streaming import ByteStreamResponse, Events, event_stream
from omni_ray.api.outputs.tempo import TempoTail, at_speed
from omni_ray.api.priorities import Workload
from omni_ray.api.schemas.speech import SpeechRequest
from omni_ray.errors import InvalidRequest
from omni_ray.media.encode import FORMATS, check_rate
from omni_ray.media.recording import scratch_file
from omni_ray.media.samples import MOST_BYTES
from omni_ray.messages import AudioChunk, Stream, TextInput
from omni_ray.pipeline import Voice
from omni_ray.runtime.streams import stream_of
from omni_ray.text.marks import WordMark

router = APIRouter()
AUDIO_TOKENS_PER_SECOND = 50
LONGEST_INSTRUCTIONS = 4096
CONTENT_TYPES = [*(kind.content_type for kind in FORMATS.values()), "text/event-stream"]
DOCS = route_docs({"application/json": SpeechRequest}, gives(CONTENT_TYPES))


@router.post("/v1/audio/speech", **DOCS)
async def create_speech(request: Request) -> Response:
    """Speak a text. The audio streams as it is made."""
    context = RequestContext.of(request)
    service = context.service
    limit = service.args.limits.speech_characters
    body = await read_json(request, SpeechRequest, limit, MOST_BYTES)
    service.model("speak", body.model)  # it must exist, though the voice may pick another
    check_length(len(body.input), limit, "input")
    check_rate(body.response_format, body.sample_rate)
    if not body.input:
        raise InvalidRequest("input is empty", "input")
    context.workload = Workload(characters=len(body.input))
    voice = await _voice(context, body)
    spec = service.pipeline.speaker(voice)
    if body.word_timestamps and not spec.times_spoken_words:
        raise InvalidRequest(f"'{spec.name}' cannot time its words", "word_timestamps")
    if body.word_timestamps and not body.wants_events:
        raise InvalidRequest("word_timestamps needs `stream_format: sse`", "word_timestamps")
    if spec.cloning:
        check_length(len(voice.instructions), LONGEST_INSTRUCTIONS, "instructions")
    text = stream_of([TextInput(text=body.input)])
    chunks = service.pipeline.speak(context.job(body.seed), text, voice)
    if body.speed != 1 and not spec.supports_speed:
        chunks = at_speed(chunks, body.speed)
    await context.resources.enter_async_context(aclosing(chunks))

    file = None
    if body.response_format == "flac" and not body.wants_events:
        # Many readers refuse a FLAC file whose header lacks its length.
        file = context.resources.enter_context(scratch_file())
    output = AudioOutputStream(context, "speech", body.response_format, body.sample_rate, file)
    if body.wants_events:
        return event_stream(context, _events(chunks, output, body), "speech.audio.error")
    audio, content_type = _encoded(chunks, output), FORMATS[body.response_format].content_type
    return ByteStreamResponse(_buffered(audio, file) if file else audio, content_type)


async def _voice(context: RequestContext, body: SpeechRequest) -> Voice:
    chosen = context.service.chosen("speak", body.model)
    voice = Voice(body.speaker or body.voice, body.speed, body.word_timestamps)
    voice = replace(voice, instructions=body.instructions.strip(), normalise=body.normalises)
    voice = replace(voice, model=chosen.name if chosen else "")
    return await requested_voice(context, body, voice, "speaker" if body.speaker else "voice")


async def _encoded(chunks: Stream[AudioChunk], output: AudioOutputStream) -> Stream[bytes]:
    async for chunk in chunks:
        yield await output.add(chunk)
    yield await output.finish()


async def _buffered(encoding: Stream[bytes], file: IO[bytes]) -> Stream[bytes]:
    async for _ in encoding:
        pass  # it writes to `file`
    file.seek(0)
    while data := await asyncio.to_thread(file.read, 2**18):
        yield data


async def _events(
    chunks: Stream[AudioChunk], output: AudioOutputStream, body: SpeechRequest
) -> Events:
    async for chunk in chunks:
        data = await output.add(chunk)
        if isinstance(chunk, TempoTail):
            continue
        event = _delta(data)
        if body.word_timestamps:
            marks = (WordMark(word.word, word.start, word.end) for word in chunk.words or ())
            event["word_timestamps"] = [mark.shown for mark in marks]
        yield event
    if rest := await output.finish():
        yield _delta(rest) | ({"word_timestamps": []} if body.word_timestamps else {})
    inputs, outputs = len(body.input), round(output.seconds * AUDIO_TOKENS_PER_SECOND)
    usage = {"input_tokens": inputs, "output_tokens": outputs, "total_tokens": inputs + outputs}
    yield {"type": "speech.audio.done", "usage": usage}


def _delta(audio: bytes) -> dict[str, Any]:
    return {"type": "speech.audio.delta", "audio": base64.b64encode(audio).decode()}
