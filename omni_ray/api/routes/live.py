"""The Live WebSocket at /v1/live/sessions."""

from fastapi import APIRouter, WebSocket

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import validated
from omni_ray.api.live.connection import LiveConnection
from omni_ray.api.live.delegation import DelegationMode
from omni_ray.api.priorities import Workload
from omni_ray.api.realtime.opening import open_session, wants_duplex
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.schemas import Fields
from omni_ray.api.sockets import WebSocketTransport
from omni_ray.errors import InvalidRequest
from omni_ray.media.raw import RATES

router = APIRouter()


class LiveQuery(Fields):
    delegate: DelegationMode = "auto"


@router.websocket("/v1/live/sessions")
async def live_session(socket: WebSocket) -> None:
    context, query = RequestContext.of(socket), socket.query_params
    context.workload = Workload(is_session=True)
    pipeline = context.service.pipeline
    for task in ("transcribe", "chat", "speak"):
        pipeline.spec(task)
    mode = validated(LiveQuery, dict(query)).delegate
    duplex = wants_duplex(query, default=bool(pipeline.models("duplex")))
    settings = SessionSettings(context.service, {}, duplex)
    session = open_session(context, settings, RATES["audio/pcm"])
    await socket.accept()
    await LiveConnection(WebSocketTransport(socket), context, session, mode).serve()


@router.post("/v1/live/sessions", include_in_schema=False)
async def create_live_session() -> None:
    raise InvalidRequest("Live is served only on its WebSocket; for WebRTC, use /v1/realtime/calls")
