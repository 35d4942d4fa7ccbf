"""Reads an upload to the voice store, of a voice or a consent, and says whose it is."""

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request

from omni_ray.api.auth import Authenticator
from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_form, validated
from omni_ray.api.inputs.voices import read_clip
from omni_ray.api.schemas.speech import VoiceQuery
from omni_ray.errors import InvalidRequest
from omni_ray.media.samples import MOST_BYTES
from omni_ray.voices.choice import cloning_model


async def read_upload(request: Request) -> FormData:
    """The form, on a server that can clone."""
    service = RequestContext.of(request).service
    Authenticator(service).check_origin(request.headers)
    service.pipeline.spec("speak")
    cloning_model(service.pipeline.models("speak"), "model")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise InvalidRequest("send the recording and its fields as multipart/form-data")
    form = await read_form(request, MOST_BYTES)
    # Any other blank or unknown field is ignored, but to ignore this one would share the upload.
    for field, value in form.multi_items():
        if "private" in field.lower() and (field != "private" or not str(value).strip()):
            raise InvalidRequest("send the field `private` as true or false, or omit it", "private")
    return form


async def uploaded_clip(context: RequestContext, form: FormData, field: str) -> bytes:
    if not isinstance(file := form.get(field), UploadFile):
        raise InvalidRequest(f"{field} must be a file", field)
    return await read_clip(context, file.file, field)


def upload_owner(request: Request, private: bool) -> str | None:
    """DELETE takes `private` in the query. To ignore it there in an upload would publish that."""
    return owner_of(RequestContext.of(request), private or bool(private_in_query(request)))


def private_in_query(request: Request) -> bool | None:
    return validated(VoiceQuery, dict(request.query_params)).private


def owner_of(context: RequestContext, private: bool) -> str | None:
    if private and context.key_name is None:
        raise InvalidRequest("`private` needs a server with API keys", "private")
    return context.key_name if private else None


def check_room(context: RequestContext, owner: str | None, count: int, kind: str) -> None:
    """Each key's count is its own, so that none can use up another's room or learn of its use."""
    if count >= (limit := context.service.args.limits.voices):
        holder, kind = ("the store", kind) if owner is None else ("this key", f"private {kind}")
        raise InvalidRequest(f"{holder} holds its limit of {limit} {kind}; delete one", "name")
