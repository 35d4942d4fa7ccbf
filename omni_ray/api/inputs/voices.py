"""Reads and checks the clip of a voice to clone or to recognise."""

import asyncio
import re

from omni_ray.api.context import RequestContext
from omni_ray.api.inputs.media import MediaLoader, MediaSource, blaming
from omni_ray.api.schemas import InlineAudio
from omni_ray.api.schemas.chat import Url
from omni_ray.media import samples

SCHEME = re.compile(r"[A-Za-z]{1,16}:")


def clip_source(reference: str) -> MediaSource:
    """A field that holds a clip as a URL, or as bare base64."""
    return Url(url=reference) if SCHEME.match(reference) else InlineAudio(data=reference)


async def read_clip(context: RequestContext, source: MediaSource, param: str) -> bytes:
    """The clip's file, as it was sent."""
    clip = await MediaLoader(context, samples.MOST_BYTES).read_bytes(source, param)
    with blaming(param):
        loop, pool = asyncio.get_running_loop(), context.service.media_pool
        await loop.run_in_executor(pool, samples.check_clip, clip)
    return clip
