"""The speech-to-text routes: POST /v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial

from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile
from starlette.responses import PlainTextResponse

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import check_length, form_fields, read_form, read_json
from omni_ray.api.inputs.media import MediaLoader, MediaSource
from omni_ray.api.inputs.transcription import thinker_options
from omni_ray.api.openapi import Bodies, gives, route_docs
from omni_ray.api.outputs.streaming import Events, event_stream
from omni_ray.api.outputs.subtitles import segments_of, srt, vtt
from omni_ray.api.outputs.timeline import server_timing, timeline
from omni_ray.api.schemas import InlineAudio
from omni_ray.api.schemas import transcription as schemas
from omni_ray.api.schemas.transcription import Transcript, TranscriptionOptions, TranscriptionTask
from omni_ray.errors import InvalidRequest
from omni_ray.messages import Stream, TranscriptChunk
from omni_ray.pipeline.transcripts import joined_text, windows_of

router = APIRouter()
FORM, JSON = schemas.TranscriptionForm, schemas.TranscriptionJson
BODIES: Bodies = {"multipart/form-data": FORM, "application/json": JSON}
DOCS = route_docs(BODIES, gives(["text/plain", "text/vtt", "text/event-stream"], Transcript))


@router.post("/v1/audio/transcriptions", **DOCS)
async def create_transcription(request: Request) -> Response:
    """Write down speech in its own language."""
    return await _transcribe(request, "transcribe")


@router.post("/v1/audio/translations", **DOCS)
async def create_translation(request: Request) -> Response:
    """Write down speech in English. `language` is the one that is spoken."""
    return await _transcribe(request, "translate")


async def _transcribe(request: Request, task: TranscriptionTask) -> Response:
    context = RequestContext.of(request)
    service = context.service
    service.pipeline.spec("transcribe")  # refuse before the upload is read
    body, audio = await _read_body(request)
    spec = service.model("transcribe", body.model)
    audio_input = spec.audio_input
    assert audio_input
    options = thinker_options(body, audio_input, task)
    check_length(len(options.prompt), service.args.limits.text_characters, "prompt")
    param = "input_audio.data" if isinstance(audio, InlineAudio) else "file"
    recording = await MediaLoader(context).recording(audio, param, audio_input)
    job = context.job()
    audio_windows = windows_of(recording, audio_input, service.media_pool)
    chunks = service.pipeline.using(spec).transcribe(job, audio_windows, options)
    await context.resources.enter_async_context(aclosing(chunks))
    finished = partial(context.record_real_time_factor, "transcription", recording.seconds)
    if body.stream:
        return event_stream(context, _events(chunks, finished))
    windows = [window async for window in chunks]
    finished()
    code = next((window.language for window in windows if window.language), options.language)
    language = audio_input.languages.get(code or "", "unknown")
    response = await asyncio.to_thread(_response, body, task, windows, language, recording.seconds)
    spans = timeline(job.spans, context.started, time.monotonic())
    response.headers["server-timing"] = server_timing(spans)
    return response


async def _read_body(request: Request) -> tuple[TranscriptionOptions, MediaSource]:
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("application/json"):
        limits = RequestContext.of(request).service.args.limits
        body = await read_json(request, JSON, limits.text_characters, limits.audio_bytes)
        return body, body.input_audio
    if not content_type.startswith("multipart/form-data"):
        raise InvalidRequest("send the audio as `file` in a multipart form", "file")
    form = await read_form(request)
    if not isinstance(file := form.get("file"), UploadFile):
        raise InvalidRequest("the form needs an uploaded `file`", "file")
    return form_fields(form, TranscriptionOptions), file.file


async def _events(chunks: Stream[TranscriptChunk], finished: Callable[[], None]) -> Events:
    parts: list[str] = []
    async for chunk in chunks:
        if text := chunk.text.rstrip():
            parts.append(text if parts else text.lstrip())
            yield {"type": "transcript.text.delta", "delta": parts[-1]}
    finished()
    yield {"type": "transcript.text.done", "text": "".join(parts)}


def _response(
    body: TranscriptionOptions,
    task: TranscriptionTask,
    windows: Sequence[TranscriptChunk],
    language: str,
    seconds: float,
) -> Response:
    usage = schemas.Duration(seconds=math.ceil(seconds))
    transcript = Transcript(text=joined_text(windows), usage=usage)
    match body.response_format:
        case "text":
            return PlainTextResponse(transcript.text)
        case "srt":
            return PlainTextResponse(srt(segments_of(windows, body.temperature)))
        case "vtt":
            return Response(vtt(segments_of(windows, body.temperature)), media_type="text/vtt")
        case "verbose_json":
            transcript.task, transcript.language = task, language
            transcript.duration = round(seconds, 3)
            transcript.segments = segments_of(windows, body.temperature)
    if "word" in body.timestamp_granularities:
        transcript.words = [
            schemas.TranscriptionWord(word=text, start=round(w.start, 3), end=round(w.end, 3))
            for window in windows
            for w in window.words or ()
            if (text := w.word.strip())
        ]
    return Response(transcript.model_dump_json(exclude_none=True), media_type="application/json")
