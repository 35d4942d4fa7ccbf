"""Puts media into the thinker's prompt, and picks out the part that the talker reads."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.errors import InvalidRequest
from omni_ray.messages import Embeddings, EncodedMedia
from omni_ray.models.common.media_digest import digest_of
from omni_ray.models.qwen3_omni.messages import EncodedFrames
from omni_ray.models.qwen3_omni.positions import row_layout
from omni_ray.payload import Array


def with_media(config: Any, tokens: Sequence[int], encoded: Sequence[EncodedMedia]) -> Prompt:
    """Expand each placeholder token to the length of its media's embeddings.

    A video with sound also gets audio's two markers, inside the template's own.
    """
    thinker = config.thinker_config
    kinds = {
        thinker.audio_token_id: "audio",
        thinker.image_token_id: "image",
        thinker.video_token_id: "video",
    }
    if [kinds[token] for token in tokens if token in kinds] != [e.kind for e in encoded]:
        problem = "the model's chat template has no place for media in one of these messages"
        raise InvalidRequest(problem, "messages")
    waiting, expanded, media = iter(encoded), list[int](), []
    for token in tokens:
        if token not in kinds:
            expanded.append(token)
            continue
        item = next(waiting)
        rows, digest = Embeddings.of(item.bulk).rows, digest_of(item)
        if item.kind == "audio":
            media.append(MediaEmbeddings(len(expanded), rows, digest=digest))
            expanded += [token] * len(rows)
            continue
        frames = EncodedFrames.of(item)
        layout = row_layout(
            frames.grid, frames.seconds_per_step, frames.sound_rows, thinker.position_id_per_seconds
        )
        if frames.sound_rows:
            expanded.append(thinker.audio_start_token_id)
        media.append(MediaEmbeddings(len(expanded), rows, layout.positions, digest, layout.advance))
        expanded += np.where(layout.is_sound, thinker.audio_token_id, token).tolist()
        if frames.sound_rows:
            expanded.append(thinker.audio_end_token_id)
    return Prompt(expanded, media)


def user_turns(config: Any, prompt: Prompt) -> tuple[Prompt, Array]:
    """The user's turns of a prompt, and the mask that selects their tokens."""
    tokens = np.array(prompt.tokens)
    starts = np.flatnonzero(tokens[:-1] == config.im_start_token_id)
    turn = np.searchsorted(starts, np.arange(len(tokens)), side="right")
    kept = np.concatenate([[False], tokens[starts + 1] == config.user_token_id])[turn]
    media = [
        replace(item, start=int(kept[: item.start].sum()), digest=digest)
        for item, digest in zip(prompt.media, _state_digests(prompt), strict=True)
        if kept[item.start]
    ]
    return Prompt(tokens[kept].tolist(), media), kept


def _state_digests(prompt: Prompt) -> Iterator[bytes]:
    """A digest of each media's hidden states, which depend on all of the prompt before them."""
    keys, running, done = prompt.cache_keys, hashlib.sha256(), 0
    for media in prompt.media:
        end = media.start + len(media.rows)
        running.update(keys[done:end].tobytes())
        yield running.digest() if end <= len(keys) else b""
        done = end
