"""The thinker's prompt with its media in place, and the part of it that the talker reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from omni_ray.engines.prompt import MediaEmbeddings, Prompt
from omni_ray.errors import InvalidRequest
from omni_ray.payload import Array, Payload


def with_media(config: Any, tokens: Sequence[int], encoded: Sequence[Payload]) -> Prompt:
    """Each placeholder is repeated once for each row that the encoder gave."""
    thinker = config.thinker_config
    kinds = {
        thinker.audio_token_id: "audio",
        thinker.image_token_id: "image",
        thinker.video_token_id: "video",
    }
    if [kinds[token] for token in tokens if token in kinds] != [e["kind"] for e in encoded]:
        problem = "the model's chat template has no place for media in one of these messages"
        raise InvalidRequest(problem, "messages")
    waiting, expanded, media = iter(encoded), list[int](), []
    for token in tokens:
        if token not in kinds:
            expanded.append(token)
            continue
        item, places = next(waiting), None
        if "grid" in item:
            places = np.indices(item["grid"], np.float32).reshape(3, -1)
            places[0] *= item.need("seconds_per_step", float) * thinker.position_id_per_seconds
        media.append(MediaEmbeddings(len(expanded), item.bulk.array("rows"), places))
        expanded += [token] * len(media[-1].rows)
    return Prompt(expanded, media)


def user_turns(config: Any, prompt: Prompt) -> tuple[Prompt, Array]:
    """The prompt without its other turns, and which of its tokens those are."""
    tokens = np.array(prompt.tokens)
    starts = np.flatnonzero(tokens[:-1] == config.im_start_token_id)
    turn = np.searchsorted(starts, np.arange(len(tokens)), side="right")
    kept = np.concatenate([[False], tokens[starts + 1] == config.user_token_id])[turn]
    media = [replace(m, start=int(kept[: m.start].sum())) for m in prompt.media if kept[m.start]]
    return Prompt(tokens[kept].tolist(), media), kept
