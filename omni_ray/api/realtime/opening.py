"""Opens a session from its URL's query, its client secret and any settings in its request."""

import json
from collections.abc import Mapping
from typing import Any

from omni_ray.api.context import RequestContext
from omni_ray.api.realtime.input.turns import VadTurnDetector
from omni_ray.api.realtime.lookups import check_voice
from omni_ray.api.realtime.session import Session
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.api.realtime.wire import param_prefix
from omni_ray.errors import InvalidRequest
from omni_ray.media.vad import StreamingVad

SWITCH = {"1": True, "true": True, "0": False, "false": False, "": False}


def wants_duplex(query: Mapping[str, str], default: bool = False) -> bool:
    if (written := query.get("duplex")) is None:
        return default
    if (duplex := SWITCH.get(written.lower())) is None:
        raise InvalidRequest("duplex must be 1 or 0", "duplex")
    return duplex


async def settings_of(
    context: RequestContext, query: Mapping[str, str], changes: Mapping[str, Any] | None = None
) -> SessionSettings:
    """A Realtime session's first settings: the query's, then the secret's, then the `changes`."""
    if query.get("call_id"):
        raise InvalidRequest("a call has no sideband connection; use its data channel", "call_id")
    values: dict[str, Any] = {"model": query.get("model") or None}
    if query.get("intent") == "transcription":
        values["type"] = "transcription"
    values |= json.loads(context.granted or "{}")
    settings = SessionSettings(context.service, values, wants_duplex(query))
    if not changes:
        return settings
    with param_prefix("session"):
        await check_voice(context.service, changes, context.key_name)
        return settings.updated(changes)


def open_session(
    context: RequestContext, settings: SessionSettings, playback_rate: int | None = None
) -> Session:
    return Session(
        context.service,
        settings,
        lambda: VadTurnDetector(StreamingVad().probabilities),
        usage=context.usage,
        playback_rate=playback_rate,
    )
