"""A digest of a chat's media, by which a thinker's prefix cache knows it in the next turn."""

import asyncio
import hashlib

import numpy as np

from omni_ray.messages import AudioInput, Embeddings, EncodedMedia, FramesInput, MediaInput
from omni_ray.payload import Message
from omni_ray.stages import Call


class MediaDigest(Message):
    """A field that a chat's `EncodedMedia` carries."""

    digest: bytes = b""


async def with_digest(call: Call, media: MediaInput, encoded: EncodedMedia) -> EncodedMedia:
    """Add the digest of the input, and not of its embeddings, whose rounding depends on the batch.

    A window to transcribe gets none. It will not come again, and would only crowd the cache.
    """
    if call.task != "chat":
        return encoded
    digest = await asyncio.to_thread(_digest, media, Embeddings.of(encoded.bulk).rows.shape)
    return encoded.carrying(MediaDigest(digest=digest))


def digest_of(encoded: EncodedMedia) -> bytes:
    """Empty if it has none."""
    return MediaDigest.of(encoded).digest


def _digest(media: MediaInput, shape: tuple[int, ...]) -> bytes:
    if isinstance(media, AudioInput):
        values, rate = media.audio, float(media.sample_rate)
    else:
        values, rate = media.frames, media.seconds_per_frame
    digest = hashlib.sha256(repr((media.kind, rate, values.dtype, values.shape, shape)).encode())
    digest.update(np.ascontiguousarray(values).data)
    if isinstance(media, FramesInput) and media.sound is not None:
        digest.update(_digest(media.sound, shape))
    return digest.digest()
