"""POST /v1/audio/transcriptions and /v1/audio/translations"""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile
from starlette.responses import PlainTextResponse

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import check_length, form_fields, read_form, read_json
from omni_ray.api.inputs.languages import language_code
from omni_ray.api.inputs.media import MediaLoader, MediaSource, windows_of
from omni_ray.api.openapi import gives, takes
from omni_ray.api.outputs.streaming import Events, event_stream
from omni_ray.api.outputs.subtitles import segments_of, srt, vtt
from omni_ray.api.outputs.timeline import server_timing, timeline
from omni_ray.api.schemas import InlineAudio
from omni_ray.api.schemas.transcription import (
    Duration,
    Transcript,
    TranscriptionForm,
    TranscriptionJson,
    TranscriptionOptions,
    Word,
)
from omni_ray.errors import InvalidRequest
from omni_ray.payload import Payload
from omni_ray.stages import AudioInputSpec, Chunks

router = APIRouter()
Task = Literal["transcribe", "translate"]
DOCS: dict[str, Any] = {
    "openapi_extra": takes(
        {"multipart/form-data": TranscriptionForm, "application/json": TranscriptionJson}
    ),
    "responses": gives(["text/plain", "text/vtt", "text/event-stream"], Transcript),
    "response_class": Response,
}


@router.post("/v1/audio/transcriptions", **DOCS)
async def create_transcription(request: Request) -> Response:
    """Write down speech in its own language."""
    return await _answer(request, "transcribe")


@router.post("/v1/audio/translations", **DOCS)
async def create_translation(request: Request) -> Response:
    """Write down speech in English. `language` is the one that is spoken."""
    return await _answer(request, "translate")


async def _answer(request: Request, task: Task) -> Response:
    context = RequestContext.of(request)
    service = context.service
    service.pipeline.spec("transcribe")  # refuse before the upload is read
    asked, audio = await _read(request)
    audio_input = service.model("transcribe", asked.model).audio_input
    assert audio_input
    options = thinker_options(asked, audio_input, task)
    check_length(len(options["prompt"]), service.args.limits.text_characters, "prompt")
    param = "input_audio.data" if isinstance(audio, InlineAudio) else "file"
    recording = await MediaLoader(context).recording(audio, param, audio_input)
    job = context.job()
    chunks = service.pipeline.transcribe(
        job, windows_of(recording, audio_input, service.media_pool), options
    )
    await context.resources.enter_async_context(aclosing(chunks))

    def finished() -> None:
        context.handled_audio("transcription", recording.seconds)

    if asked.stream:
        return event_stream(context, _events(chunks, finished))
    windows = [window async for window in chunks]
    finished()
    codes = (source["language"] for source in (*windows, options) if source.get("language"))
    language = audio_input.languages.get(next(codes, ""), "unknown")
    response = await asyncio.to_thread(_response, asked, task, windows, language, recording.seconds)
    spans = timeline(job.spans, context.started, time.monotonic())
    response.headers["server-timing"] = server_timing(spans)
    return response


async def _read(request: Request) -> tuple[TranscriptionOptions, MediaSource]:
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("application/json"):
        limits = RequestContext.of(request).service.args.limits
        body = await read_json(
            request, TranscriptionJson, limits.text_characters, limits.audio_bytes
        )
        return body, body.input_audio
    if not content_type.startswith("multipart/form-data"):
        raise InvalidRequest("send the audio as `file` in a multipart form", "file")
    form = await read_form(request)
    if not isinstance(file := form.get("file"), UploadFile):
        raise InvalidRequest("the form needs an uploaded `file`", "file")
    return form_fields(form, TranscriptionOptions), file.file


def thinker_options(
    asked: TranscriptionOptions, audio_input: AudioInputSpec, task: Task
) -> dict[str, Any]:
    if task == "translate" and not audio_input.translates:
        raise InvalidRequest("the served model cannot translate", "model")
    timed = asked.response_format in ("verbose_json", "srt", "vtt")
    if asked.stream and timed:
        raise InvalidRequest("a stream has only text: use json or text", "response_format")
    if "word" in asked.timestamp_granularities and asked.response_format != "verbose_json":
        raise InvalidRequest("word times need verbose_json", "timestamp_granularities")
    if "word" in asked.timestamp_granularities and not audio_input.times_words:
        raise InvalidRequest("the served model cannot time its words", "timestamp_granularities")
    listed = {language_code(name, audio_input.languages, "languages") for name in asked.languages}
    language = language_code(asked.language, audio_input.languages, "language")
    return {
        "language": language or (listed.pop() if len(listed) == 1 else None),
        "prompt": " ".join(filter(None, [asked.prompt, ", ".join(asked.keywords)])),
        "temperature": asked.temperature,
        "translate": task == "translate",
        "words": timed,
    }


async def _events(chunks: Chunks, finished: Callable[[], None]) -> Events:
    parts: list[str] = []
    async for chunk in chunks:
        if text := chunk.need("text", str).rstrip():
            parts.append(text if parts else text.lstrip())
            yield {"type": "transcript.text.delta", "delta": parts[-1]}
    finished()
    yield {"type": "transcript.text.done", "text": "".join(parts)}


def joined_text(windows: Sequence[Payload]) -> str:
    """A window begins with a space if its script has them."""
    return "".join(window.need("text", str).rstrip() for window in windows).lstrip()


def _response(
    asked: TranscriptionOptions,
    task: Task,
    windows: Sequence[Payload],
    language: str,
    seconds: float,
) -> Response:
    transcript = Transcript(text=joined_text(windows), usage=Duration(seconds=math.ceil(seconds)))
    match asked.response_format:
        case "text":
            return PlainTextResponse(transcript.text)
        case "srt":
            return PlainTextResponse(srt(segments_of(windows, asked.temperature)))
        case "vtt":
            return Response(vtt(segments_of(windows, asked.temperature)), media_type="text/vtt")
        case "verbose_json":
            transcript.task, transcript.language = task, language
            transcript.duration = round(seconds, 3)
            transcript.segments = segments_of(windows, asked.temperature)
    if "word" in asked.timestamp_granularities:
        transcript.words = [
            Word(word=text, start=round(word["start"], 3), end=round(word["end"], 3))
            for window in windows
            for word in window.option("words", tuple, ())
            if (text := word["word"].strip())
        ]
    return Response(transcript.model_dump_json(exclude_none=True), media_type="application/json")
