"""The routes that list, store and delete voices: /v1/audio/voices."""

import time
from itertools import chain
from typing import Any

from fastapi import APIRouter, Request

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import form_fields
from omni_ray.api.inputs.uploads import (
    check_room,
    owner_of,
    private_in_query,
    read_upload,
    upload_owner,
    uploaded_clip,
)
from omni_ray.api.inputs.voices import embedding_refusal
from omni_ray.api.openapi import takes
from omni_ray.api.routes import voice_consents
from omni_ray.api.schemas.speech import VoiceFields, VoiceForm, VoiceSource
from omni_ray.errors import InvalidRequest, VoiceExists
from omni_ray.stages import Sample
from omni_ray.voices.choice import DEFAULT, own_voice
from omni_ray.voices.library import visible_owners
from omni_ray.voices.store import StoredVoice, check_name, folded

router = APIRouter()
router.include_router(voice_consents.router)
PRIVATE_PARAMETER = {
    "name": "private",
    "in": "query",
    "description": "Delete only a private voice, or if false only a shared one.",
    "schema": {"type": "boolean"},
}


@router.get("/v1/audio/voices")
async def list_voices(request: Request) -> dict[str, Any]:
    """`voices` are those that can speak, the default first, each with its model."""
    context = RequestContext.of(request)
    service = context.service
    speakers = service.pipeline.models("speak")
    stored = await service.voice_resolver.library.voices(context.key_name)
    owned = [(spec, name) for spec in speakers for name in spec.voices]
    if cloner := next((spec for spec in speakers if spec.cloning), None):
        usable: dict[str, str] = {}
        for voice in chain(*stored.values()):  # a private voice hides a shared one of its name
            usable.setdefault(folded(voice.name), voice.name)
        names = sorted(usable.values(), key=lambda name: name.lower() != DEFAULT)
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
        "uploaded_voices": [_fields(voice, owner) for owner in stored for voice in stored[owner]],
    }


@router.post("/v1/audio/voices", openapi_extra=takes({"multipart/form-data": VoiceForm}))
async def create_voice(request: Request) -> dict[str, Any]:
    """Store a voice, to be used by name."""
    context = RequestContext.of(request)
    service = context.service
    form = await read_upload(request)
    _require_clip(form_fields(form, VoiceSource))
    body = form_fields(form, VoiceFields)
    name = check_name(body.name.strip())
    if any(own_voice(spec, name) for spec in service.pipeline.models("speak")):
        raise VoiceExists(f"'{name}' is one of the model's own voices", "name")
    owner = upload_owner(request, body.private)
    library = service.voice_resolver.library
    check_room(context, owner, await library.count(owner), "voices")
    clip = await uploaded_clip(context, form, "audio_sample")
    sample = Sample(clip, body.ref_text.strip())
    sample = await service.voice_resolver.with_transcript(context.job(), sample)
    fields = body.model_dump(exclude={"private"}) | {"name": name, "ref_text": sample.text}
    voice = StoredVoice(**fields, created_at=int(time.time()), file_size=len(clip))
    await library.add(voice, clip, owner)
    openai = {"id": name, "object": "audio.voice", "name": name, "created_at": voice.created_at}
    return {"success": True, "voice": _fields(voice, owner), "type": "audio_sample", **openai}


@router.delete("/v1/audio/voices/{name:path}", openapi_extra={"parameters": [PRIVATE_PARAMETER]})
async def delete_voice(request: Request, name: str) -> dict[str, Any]:
    """Remove a stored voice and its clip: this key's private one, or else the shared one."""
    context = RequestContext.of(request)
    private = private_in_query(request)
    owners = visible_owners(context.key_name) if private is None else [owner_of(context, private)]
    await context.service.voice_resolver.library.remove(name, owners)
    openai = {"id": name, "object": "audio.voice.deleted", "deleted": True}
    return {"success": True, "message": f"the voice '{name}' was deleted", **openai}


def _require_clip(source: VoiceSource) -> None:
    if source.speaker_embedding:
        raise embedding_refusal("audio_sample")
    if source.type == "prompt" or source.prompt:
        param = "type" if source.type == "prompt" else "prompt"
        raise InvalidRequest("no model designs a voice from a text; send `audio_sample`", param)


def _fields(voice: StoredVoice, owner: str | None) -> dict[str, Any]:
    return voice.model_dump() | ({} if owner is None else {"private": True})
