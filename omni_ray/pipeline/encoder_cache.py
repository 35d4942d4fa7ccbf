"""The encoder cache: a conversation's earlier media are not sent to the encoder again.

The gateway keeps the reference to each one's embeddings. No replica has to remember anything, and
if the tensor is lost, the stage's caller makes it again, as it does any other.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from omni_ray.errors import BadPayload
from omni_ray.messages import Chunks
from omni_ray.payload import Payload
from omni_ray.rpc.protocol import REUSED, Source


@dataclass(frozen=True)
class CachedMedia:
    """A `MediaInput` that later turns will have too. Its tensors live as long as `encoded` does."""

    load: Callable[[], Mapping[str, Any]]  # makes the input, in a thread, if it is needed
    encoded: dict[str, Payload]  # the encoder's chunk, by model id; the pipeline fills this in


async def load_media(media: Sequence[CachedMedia]) -> Source:
    for each in media:
        yield await asyncio.to_thread(each.load)


async def encode_missing(
    media: Sequence[CachedMedia], model_id: str, encode: Callable[[Source], Chunks]
) -> Source:
    """Each one's chunk, in order. Those that have none yet go to `encode`, as one call."""
    known = [each.encoded.get(model_id) for each in media]  # another job may add more meanwhile
    missing = [each for each, chunk in zip(media, known, strict=True) if chunk is None]
    async with aclosing(encode(load_media(missing))) as fresh:
        for each, chunk in zip(media, known, strict=True):
            if chunk is not None:
                yield Payload(chunk, **{REUSED: True})
            elif (chunk := await anext(fresh, None)) is not None:
                each.encoded[model_id] = chunk
                yield chunk
            else:
                raise BadPayload("the encoder must give one chunk for each input")
        if missing:
            await anext(fresh, None)  # so that the call ends, and is not logged as cancelled
