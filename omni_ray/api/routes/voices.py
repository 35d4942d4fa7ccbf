"""The routes that list, store and delete voices: /v1/audio/voices."""

import time
from itertools import chain
from typing import Any

from fastapi import APIRouter, Request
from starlette.datastructures import FormData, UploadFile

from omni_ray.api.auth import Authenticator
from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import form_fields, read_form, validated
from omni_ray.api.inputs.voices import read_clip
from omni_ray.api.openapi import takes
from omni_ray.api.schemas.speech import VoiceFields, VoiceForm, VoiceQuery
from omni_ray.errors import InvalidRequest, VoiceExists
from omni_ray.media.samples import MOST_BYTES
from omni_ray.stages import Sample
from omni_ray.voices.choice import DEFAULT, cloning_model, own_voice
from omni_ray.voices.library import visible_owners
from omni_ray.voices.store import StoredVoice, check_name, folded

router = APIRouter()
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
    Authenticator(service).check_origin(request.headers)
    service.pipeline.spec("speak")
    speakers = service.pipeline.models("speak")
    cloning_model(speakers, "model")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("send the voice as multipart/form-data")
    form = await read_form(request, MOST_BYTES)
    _refuse_unclear_privacy(form)
    body = form_fields(form, VoiceFields)
    name = check_name(body.name.strip())
    if any(own_voice(spec, name) for spec in speakers):
        raise VoiceExists(f"'{name}' is one of the model's own voices", "name")
    if not isinstance(file := form.get("audio_sample"), UploadFile):
        raise InvalidRequest("audio_sample must be a file", "audio_sample")
    # DELETE takes `private` in the query. To ignore it there would publish the voice.
    owner = _owner(context, body.private or bool(_private_in_query(request)))
    library = service.voice_resolver.library
    # Each key's voices count apart, so that none can use up another's room or learn of its voices.
    if await library.count(owner) >= (limit := service.args.limits.voices):
        holder, kind = ("the store", "voices") if owner is None else ("this key", "private voices")
        raise InvalidRequest(f"{holder} holds its limit of {limit} {kind}; delete one", "name")
    clip = await read_clip(context, file.file, "audio_sample")
    sample = Sample(clip, body.ref_text.strip())
    sample = await service.voice_resolver.with_transcript(context.job(), sample)
    fields = body.model_dump(exclude={"private"}) | {"name": name, "ref_text": sample.text}
    voice = StoredVoice(**fields, created_at=int(time.time()), file_size=len(clip))
    await library.add(voice, clip, owner)
    openai = {"id": name, "object": "audio.voice", "name": name, "created_at": voice.created_at}
    return {"success": True, "voice": _fields(voice, owner), **openai}


@router.delete("/v1/audio/voices/{name:path}", openapi_extra={"parameters": [PRIVATE_PARAMETER]})
async def delete_voice(request: Request, name: str) -> dict[str, Any]:
    """Remove a stored voice and its clip: this key's private one, or else the shared one."""
    context = RequestContext.of(request)
    private = _private_in_query(request)
    owners = visible_owners(context.key_name) if private is None else [_owner(context, private)]
    await context.service.voice_resolver.library.remove(name, owners)
    return {"success": True, "message": f"the voice '{name}' was deleted"}


def _refuse_unclear_privacy(form: FormData) -> None:
    """Any other blank or unknown field is ignored, but to ignore this one would share the voice."""
    for field, value in form.multi_items():
        if "private" in field.lower() and (field != "private" or not str(value).strip()):
            raise InvalidRequest("send the field `private` as true or false, or omit it", "private")


def _private_in_query(request: Request) -> bool | None:
    return validated(VoiceQuery, dict(request.query_params)).private


def _owner(context: RequestContext, private: bool) -> str | None:
    if private and context.key_name is None:
        raise InvalidRequest("a private voice needs a server with API keys", "private")
    return context.key_name if private else None


def _fields(voice: StoredVoice, owner: str | None) -> dict[str, Any]:
    return voice.model_dump() | ({} if owner is None else {"private": True})
