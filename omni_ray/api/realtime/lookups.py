"""The checks on an event that have to wait for something, which a session never does."""

from collections.abc import Mapping
from typing import Any

from omni_ray.api.casting import COMMON_VOICE, named_voice
from omni_ray.api.exchange import Exchange
from omni_ray.api.realtime.settings import VOICE
from omni_ray.api.realtime.wire import Malformed, within
from omni_ray.api.schemas import events
from omni_ray.api.service import Service
from omni_ray.errors import OmniError

Event = events.ClientEvent | Malformed


async def looked_up(event: Event, exchange: Exchange) -> Event:
    try:
        match event:
            case events.Update():
                with within("session"):
                    await check_voice(exchange.service, event.session)
            case events.CreateResponse():
                with within("response"):
                    await check_voice(exchange.service, event.response.model_extra or {})
    except OmniError as error:
        return Malformed(event.event_id, error)
    return event


async def check_voice(service: Service, fields: Mapping[str, Any]) -> None:
    """Fields of the wrong shape are left for the settings to refuse."""
    match fields:
        case {"audio": {"output": {"voice": str(name) | {"id": str(name)}}}}:
            speaks = any("speak" in spec.routes for spec in service.pipeline.specs)
            # A missing default must not cost a client the rest of its settings.
            if speaks and not COMMON_VOICE.fullmatch(name.lower()):
                await named_voice(service, name[:512], VOICE)
