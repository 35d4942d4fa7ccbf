"""The Realtime WebSocket at /v1/realtime, and POST /v1/realtime/client_secrets."""

import time

from fastapi import APIRouter, Request, Response, WebSocket

from omni_ray.api.auth import Authenticator
from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_json
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.priorities import Workload
from omni_ray.api.realtime.connection import RealtimeConnection
from omni_ray.api.realtime.lookups import check_voice
from omni_ray.api.realtime.opening import open_session, settings_of
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.wire import new_id, param_prefix
from omni_ray.api.schemas.session import Secret, SecretRequest
from omni_ray.errors import TooLarge

router = APIRouter()
LONGEST_SECRET = 7000  # it travels in a header, and servers refuse a line of 8 KiB
DOCS = route_docs({"application/json": SecretRequest}, gives([], Secret))


@router.websocket("/v1/realtime")
async def converse(socket: WebSocket) -> None:
    context = RequestContext.of(socket)
    context.workload = Workload(is_session=True)
    session = open_session(context, await settings_of(context, socket.query_params))
    await socket.accept("realtime" if "realtime" in socket.scope.get("subprotocols", ()) else None)
    await RealtimeConnection(socket, context, session).serve()


@router.post("/v1/realtime/client_secrets", **DOCS)
async def create_client_secret(request: Request) -> Response:
    """A short-lived key for a browser. It opens a Realtime socket or call, and nothing else."""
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
