"""The routes that list, store and delete voices: /v1/audio/voices."""

import asyncio
import time
from typing import Any

from fastapi import APIRouter, Request
from starlette.datastructures import UploadFile

from omni_ray.api.auth import Authenticator
from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import form_fields, read_form
from omni_ray.api.inputs.voices import read_clip
from omni_ray.api.openapi import takes
from omni_ray.api.schemas.speech import VoiceFields, VoiceForm
from omni_ray.errors import InvalidRequest, VoiceExists
from omni_ray.media.samples import MOST_BYTES
from omni_ray.stages import Sample
from omni_ray.voices.choice import DEFAULT, cloning_model, own_voice
from omni_ray.voices.store import StoredVoice, check_name

router = APIRouter()


@router.get("/v1/audio/voices")
async def list_voices(request: Request) -> dict[str, Any]:
    """`voices` are those that can speak, the default first, each with its model."""
    service = RequestContext.of(request).service
    speakers = service.pipeline.models("speak")
    stored = await asyncio.to_thread(service.voices.voices)
    owned = [(spec, name) for spec in speakers for name in spec.voices]
    if cloner := next((spec for spec in speakers if spec.cloning), None):
        names = sorted((voice.name for voice in stored), key=lambda name: name.lower() != DEFAULT)
        owned += [(cloner, name) for name in names if not own_voice(cloner, name)]
    voices, taken = [], set()
    for spec, name in owned:
        # Alone, such a name would pick another model.
        is_shadowed = name.lower() in taken or (name.lower() == DEFAULT and spec is not speakers[0])
        unique = f"{spec.name}/{name}" if is_shadowed else name
        voices.append({"id": unique, "name": unique, "model": spec.name})
        taken.add(name.lower())
    order = [spec.name for spec in speakers]
    return {
        "voices": sorted(voices, key=lambda voice: order.index(voice["model"])),
        "uploaded_voices": [voice.model_dump() for voice in stored],
    }


@router.post("/v1/audio/voices", openapi_extra=takes({"multipart/form-data": VoiceForm}))
async def create_voice(request: Request) -> dict[str, Any]:
    """Store a voice, to be used by name."""
    context = RequestContext.of(request)
    service = context.service
    Authenticator(service).check_origin(request.headers)
    service.pipeline.spec("speak")
    speakers = service.pipeline.models("speak")
    cloning_model(speakers, "model")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("send the voice as multipart/form-data")
    form = await read_form(request, MOST_BYTES)
    body = form_fields(form, VoiceFields)
    name = check_name(body.name.strip())
    if any(own_voice(spec, name) for spec in speakers):
        raise VoiceExists(f"'{name}' is one of the model's own voices", "name")
    if not isinstance(file := form.get("audio_sample"), UploadFile):
        raise InvalidRequest("audio_sample must be a file", "audio_sample")
    if await asyncio.to_thread(service.voices.count) >= (limit := service.args.limits.voices):
        raise InvalidRequest(f"the store holds its limit of {limit} voices; delete one", "name")
    clip = await read_clip(context, file.file, "audio_sample")
    sample = Sample(clip, body.ref_text.strip())
    sample = await service.voice_resolver.with_transcript(context.job(), sample)
    fields = body.model_dump() | {"name": name, "ref_text": sample.text}
    voice = StoredVoice(**fields, created_at=int(time.time()), file_size=len(clip))
    await asyncio.to_thread(service.voices.add, voice, clip)
    openai = {"id": name, "object": "audio.voice", "name": name, "created_at": voice.created_at}
    return {"success": True, "voice": voice.model_dump(), **openai}


@router.delete("/v1/audio/voices/{name:path}")
async def delete_voice(request: Request, name: str) -> dict[str, Any]:
    """Remove a stored voice and its clip."""
    await asyncio.to_thread(RequestContext.of(request).service.voices.remove, name)
    return {"success": True, "message": f"the voice '{name}' was deleted"}
