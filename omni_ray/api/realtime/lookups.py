"""The checks on a client event that need I/O, which a session never does: voices and images."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.media import MediaLoader
from omni_ray.api.realtime.settings import VOICE
from omni_ray.api.realtime.wire import InvalidEvent, ParsedEvent, param_prefix
from omni_ray.api.schemas import events
from omni_ray.api.schemas.chat import Url
from omni_ray.api.service import Service
from omni_ray.errors import InvalidRequest, OmniError
from omni_ray.voices.choice import COMMON_VOICE


async def run_async_checks(
    event: ParsedEvent, context: RequestContext, duplex: bool
) -> ParsedEvent:
    try:
        match event:
            case events.Update():
                with param_prefix("session"):
                    await check_voice(context.service, event.session, context.key_name)
            case events.CreateResponse():
                with param_prefix("response"):
                    fields = event.response.model_extra or {}
                    await check_voice(context.service, fields, context.key_name)
            case events.CreateItem() if duplex:
                await _read_image(context, event.item.content)
    except OmniError as error:
        return InvalidEvent(event.event_id, error)
    return event


async def check_voice(
    service: Service, fields: Mapping[str, Any], key_name: str | None = None
) -> None:
    """Raise if the fields name an unknown voice. The settings refuse those of the wrong shape."""
    match fields:
        case {"audio": {"output": {"voice": str(name) | {"id": str(name)}}}}:
            speaks = any("speak" in spec.routes for spec in service.pipeline.specs)
            # A missing default must not cost a client the rest of its settings.
            if speaks and not COMMON_VOICE.fullmatch(name.lower()):
                await service.voice_resolver.lookup(name[:512], VOICE, key_name)


async def _read_image(context: RequestContext, content: list[events.Content]) -> None:
    if len(images := [part for part in content if part.type == "input_image"]) > 1:
        raise InvalidRequest("an item can hold one image", "item.content")
    for image in images:
        multimodal = context.service.pipeline.spec("duplex").multimodal
        assert multimodal
        as_frame = replace(multimodal, image_pixels=multimodal.video_pixels)
        source, param = Url(url=image.image_url), "item.content.image_url"
        image._frames = (await MediaLoader(context).pictures(source, param, as_frame, False)).frames
