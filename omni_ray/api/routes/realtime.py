"""The Realtime WebSocket at /v1/realtime, and POST /v1/realtime/client_secrets."""

import json
import time
from typing import Any

from fastapi import APIRouter, Request, Response, WebSocket

from omni_ray.api.auth import Authenticator
from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_json
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.priorities import Workload
from omni_ray.api.realtime.connection import RealtimeConnection
from omni_ray.api.realtime.input.turns import VadTurnDetector
from omni_ray.api.realtime.lookups import check_voice
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.wire import new_id, param_prefix
from omni_ray.api.schemas.session import Secret, SecretRequest
from omni_ray.errors import InvalidRequest, TooLarge
from omni_ray.media.vad import StreamingVad

router = APIRouter()
LONGEST_SECRET = 7000  # it travels in a header, and servers refuse a line of 8 KiB
SWITCH = {"1": True, "true": True, "0": False, "false": False, "": False}
DOCS = route_docs({"application/json": SecretRequest}, gives([], Secret))


@router.websocket("/v1/realtime")
async def converse(socket: WebSocket) -> None:
    context, query = RequestContext.of(socket), socket.query_params
    context.workload = Workload(is_session=True)
    values: dict[str, Any] = {"model": query.get("model") or None}
    if query.get("intent") == "transcription":
        values["type"] = "transcription"
    if (duplex := SWITCH.get(query.get("duplex", "").lower())) is None:
        raise InvalidRequest("duplex must be 1 or 0", "duplex")
    service = context.service
    settings = SessionSettings(service, values | json.loads(context.granted or "{}"), duplex)
    session = Session(
        service,
        settings,
        lambda: VadTurnDetector(StreamingVad().probabilities),
        usage=context.usage,
    )
    await socket.accept("realtime" if "realtime" in socket.scope.get("subprotocols", ()) else None)
    await RealtimeConnection(socket, context, session).serve()


@router.post("/v1/realtime/client_secrets", **DOCS)
async def create_client_secret(request: Request) -> Response:
    """A short-lived key for a browser. It opens the `/v1/realtime` socket, and nothing else."""
    context = RequestContext.of(request)
    service = context.service
    body = await read_json(request, SecretRequest, service.args.limits.text_characters, empty=True)
    with param_prefix("session"):
        await check_voice(service, body.session, context.key_name)
        settings = SessionSettings(service, body.session)
    expires_at = int(time.time()) + body.expires_after.seconds
    value = Authenticator(service).make_secret(context.key, settings.client_values, expires_at)
    if len(value) > LONGEST_SECRET:
        problem = "the session is too long to fit in a secret; send it as `session.update`"
        raise TooLarge(problem, "session")
    secret = Secret(value=value, expires_at=expires_at, session=settings.to_json(new_id("sess")))
    headers = {"cache-control": "no-store"}
    return Response(secret.model_dump_json(), headers=headers, media_type="application/json")
