"""The routes for consent recordings, whose ids OpenAI's clients give when they store a voice."""

from fastapi import APIRouter, Request

from omni_ray.api.auth import Authenticator
from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import form_fields, read_json, validated
from omni_ray.api.inputs.uploads import check_room, read_upload, upload_owner, uploaded_clip
from omni_ray.api.openapi import takes
from omni_ray.api.schemas.voice_consents import (
    ConsentFields,
    ConsentForm,
    ConsentName,
    ConsentQuery,
    VoiceConsent,
    VoiceConsentDeleted,
    VoiceConsentList,
)
from omni_ray.voices.consents import StoredConsent

router = APIRouter(prefix="/v1/audio/voice_consents")
PAGE_PARAMETERS = [
    {"name": name, "in": "query", "schema": schema}
    for name, schema in ConsentQuery.model_json_schema()["properties"].items()
]


@router.post("", openapi_extra=takes({"multipart/form-data": ConsentForm}))
async def create_consent(request: Request) -> VoiceConsent:
    """Store a recording of a speaker's consent. What it says is not checked."""
    context = RequestContext.of(request)
    library = context.service.voice_resolver.library
    form = await read_upload(request)
    body = form_fields(form, ConsentFields)
    owner = upload_owner(request, body.private)
    check_room(context, owner, await library.count_consents(owner), "consents")
    recording = await uploaded_clip(context, form, "recording")
    consent = StoredConsent.new(body.name, body.language)
    await library.add_consent(consent, recording, owner)
    return _shown(consent, owner)


@router.get("", openapi_extra={"parameters": PAGE_PARAMETERS})
async def list_consents(request: Request) -> VoiceConsentList:
    """A page of the shared consents and this key's own, newest first."""
    context = RequestContext.of(request)
    library = context.service.voice_resolver.library
    query = validated(ConsentQuery, dict(request.query_params))
    found = await library.consents(context.key_name, query.limit + 1, query.after)
    page = [_shown(*each) for each in found[: query.limit]]
    first, last = (page[0].id, page[-1].id) if page else (None, None)
    return VoiceConsentList(
        data=page, first_id=first, last_id=last, has_more=len(found) > query.limit
    )


@router.get("/{consent_id}")
async def get_consent(request: Request, consent_id: str) -> VoiceConsent:
    context = RequestContext.of(request)
    library = context.service.voice_resolver.library
    return _shown(*await library.consent(consent_id, context.key_name))


@router.post("/{consent_id}", openapi_extra=takes({"application/json": ConsentName}))
async def rename_consent(request: Request, consent_id: str) -> VoiceConsent:
    context = RequestContext.of(request)
    library = context.service.voice_resolver.library
    Authenticator(context.service).check_origin(request.headers)
    body = await read_json(request, ConsentName, 0)
    return _shown(*await library.rename_consent(consent_id, body.name, context.key_name))


@router.delete("/{consent_id}")
async def delete_consent(request: Request, consent_id: str) -> VoiceConsentDeleted:
    """Remove a consent and its recording. Voices that name it stay."""
    context = RequestContext.of(request)
    await context.service.voice_resolver.library.remove_consent(consent_id, context.key_name)
    return VoiceConsentDeleted(id=consent_id)


def _shown(consent: StoredConsent, owner: str | None) -> VoiceConsent:
    return VoiceConsent(**consent.model_dump(exclude={"version"}), private=owner is not None)
