"""The WebRTC routes: POST /v1/realtime/calls, and its hang-up."""

import re
from typing import Any

from fastapi import APIRouter, Request, Response
from starlette.background import BackgroundTask
from starlette.datastructures import UploadFile

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.body import read_bytes, read_form
from omni_ray.api.openapi import gives, route_docs
from omni_ray.api.priorities import Workload
from omni_ray.api.realtime.opening import open_session, settings_of
from omni_ray.api.realtime.wire import json_object, new_id, param_prefix
from omni_ray.api.schemas.session import CallForm
from omni_ray.api.webrtc.audio import RATE
from omni_ray.api.webrtc.connection import CallConnection
from omni_ray.api.webrtc.offer import checked_offer
from omni_ray.api.webrtc.peer import Peer
from omni_ray.api.webrtc.ports import bind_addresses
from omni_ray.api.webrtc.registry import CallRegistry
from omni_ray.errors import InvalidRequest, TooLarge, UnknownCall

router = APIRouter()
SDP = "application/sdp"
LONGEST_OFFER = 2**16
CALL_ID = re.compile(r"rtc_[0-9a-f]{24}")
DOCS = route_docs({"multipart/form-data": CallForm}, {201: gives([SDP])[200]})
DOCS["openapi_extra"]["requestBody"]["content"][SDP] = {"schema": {"type": "string"}}


@router.post("/v1/realtime/calls", status_code=201, **DOCS)
async def create_call(request: Request) -> Response:
    """Answer a WebRTC offer. The call then goes on as a Realtime session."""
    context = RequestContext.of(request)
    context.workload, args = Workload(is_session=True), context.service.args
    sdp, values = await _read_body(request)
    offer = checked_offer(sdp, keep_candidates=bool(args.webrtc.ice_servers))
    settings = await settings_of(context, request.query_params, values)
    peer = Peer(args)
    context.resources.push_async_callback(peer.close)
    reached, _ = request.scope.get("server") or (None, None)
    answer = await peer.answer(offer, bind_addresses(args.webrtc, reached))
    call = CallConnection(peer, context, open_session(context, settings, RATE))
    call_id = new_id("rtc")
    context.resources.enter_context(_calls(request).listed(call_id, context.key_name, call.hang_up))
    headers = {"location": f"{request.url.path}/{call_id}"}
    return Response(answer, 201, headers, SDP, BackgroundTask(call.serve))


@router.post("/v1/realtime/calls/{call_id}/hangup", response_class=Response)
async def hang_up(request: Request, call_id: str) -> Response:
    """End a call that this key, or one of its client secrets, has made."""
    key_name = RequestContext.of(request).key_name
    if not (CALL_ID.fullmatch(call_id) and await _calls(request).hang_up(call_id, key_name)):
        raise UnknownCall("there is no such call; it may have ended", "call_id")
    return Response()


def _calls(request: Request) -> CallRegistry:
    calls: CallRegistry = request.app.state.calls
    return calls


async def _read_body(request: Request) -> tuple[str, dict[str, Any]]:
    """The offer, and the session's settings."""
    content_type = request.headers.get("content-type", "").lower()
    if not content_type.startswith("multipart/form-data"):
        offer = await read_bytes(request, LONGEST_OFFER)
        return offer.decode(errors="replace"), {}
    limits = RequestContext.of(request).service.args.limits
    form = await read_form(request, limits.text_characters, files=2)
    offer, session = await _content(form.get("sdp")), await _content(form.get("session"))
    if not offer:
        raise InvalidRequest("the form needs the offer as `sdp`", "sdp")
    if len(offer) > LONGEST_OFFER:
        raise TooLarge(f"the offer has {len(offer)} bytes; the limit is {LONGEST_OFFER}", "sdp")
    with param_prefix("session"):
        values = json_object(session, limits.json_depth, "session") if session.strip() else {}
    return offer.decode(errors="replace"), values


async def _content(field: UploadFile | str | None) -> bytes:
    """`curl -F` sends a file where a browser sends text."""
    return await field.read() if isinstance(field, UploadFile) else (field or "").encode()
