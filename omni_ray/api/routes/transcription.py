"""The speech-to-text routes: POST /v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import time
from contextlib import aclosing

from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import CLIPS_FIELD, check_length, form_fields, read_form, read_json
from omni_ray.api.inputs.media import MediaLoader, MediaSource
from omni_ray.api.inputs.transcription import (
    chunking_of,
    known_speakers,
    thinker_options,
    wants_speakers,
)
from omni_ray.api.inputs.voices import clip_source
from omni_ray.api.openapi import Bodies, gives, route_docs
from omni_ray.api.outputs.streaming import Events, event_stream
from omni_ray.api.outputs.timeline import server_timing, timeline
from omni_ray.api.outputs.transcript import TranscriptOutput
from omni_ray.api.priorities import Workload
from omni_ray.api.schemas import InlineAudio
from omni_ray.api.schemas import transcription as schemas
from omni_ray.api.schemas.transcription import Transcript, TranscriptionOptions, TranscriptionTask
from omni_ray.errors import InvalidRequest
from omni_ray.messages import Stream, TranscriptChunk
from omni_ray.pipeline.job import Job
from omni_ray.pipeline.recordings import transcribe_channels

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
    body, audio, references = await _read_body(request)
    spec = service.model("transcribe", body.model)
    audio_input = spec.audio_input
    assert audio_input
    options = thinker_options(body, audio_input, task)
    check_length(len(options.prompt), service.args.limits.text_characters, "prompt")
    speakers = wants_speakers(body)
    known = await known_speakers(context, body.known_speaker_names, references, audio_input)
    param = "input_audio.data" if isinstance(audio, InlineAudio) else "file"
    channels = await MediaLoader(context).channels(audio, param, audio_input)
    seconds = channels[0].seconds
    context.workload = Workload(audio_seconds=seconds)
    job = context.job()
    chunks = transcribe_channels(
        service.pipeline.using(spec),
        job,
        channels,
        options,
        service.media_pool,
        chunking_of(body),
        known if speakers else None,
    )
    await context.resources.enter_async_context(aclosing(chunks))

    async def measured() -> Stream[TranscriptChunk]:
        async for chunk in chunks:
            yield chunk
        context.record_real_time_factor("transcription", seconds)

    output = TranscriptOutput(body, options, seconds, audio_input.languages, speakers)
    if body.stream:
        events = output.events(measured())
        if "timeline" in body.include:
            events = _with_timeline(events, job, context.started)
        return event_stream(context, events)
    response = await asyncio.to_thread(output.response, [window async for window in measured()])
    spans = timeline(job.spans, context.started, time.monotonic())
    response.headers["server-timing"] = server_timing(spans)
    return response


async def _with_timeline(events: Events, job: Job, started: float) -> Events:
    """Put the stages' times in the last event, since a stream's headers go out before the work."""
    async with aclosing(events):
        async for event in events:
            if not isinstance(event, str) and event["type"] == "transcript.text.done":
                event = {**event, "timeline": timeline(job.spans, started, time.monotonic())}
            yield event


async def _read_body(
    request: Request,
) -> tuple[TranscriptionOptions, MediaSource, list[MediaSource]]:
    """The fields, the recording, and the known speakers' clips."""
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("application/json"):
        limits = RequestContext.of(request).service.args.limits
        body = await read_json(request, JSON, limits.text_characters, limits.audio_bytes)
        return body, body.input_audio, list(map(_clip, body.known_speaker_references))
    if not content_type.startswith("multipart/form-data"):
        raise InvalidRequest("send the audio as `file` in a multipart form", "file")
    form = await read_form(request, clips=schemas.MOST_KNOWN_SPEAKERS)
    if not isinstance(file := form.get("file"), UploadFile):
        raise InvalidRequest("the form needs an uploaded `file`", "file")
    clips, uploads = list[MediaSource](), 0
    for key, value in form.multi_items():
        if not key.startswith(CLIPS_FIELD):
            uploads += isinstance(value, UploadFile)
        elif isinstance(value, UploadFile) or value.strip():
            clips.append(_clip(value))
    if uploads > 1:
        raise InvalidRequest("the form has several files; send one recording at a time", "file")
    return form_fields(form, TranscriptionOptions), file.file, clips


def _clip(reference: str | UploadFile) -> MediaSource:
    return clip_source(reference.strip()) if isinstance(reference, str) else reference.file
