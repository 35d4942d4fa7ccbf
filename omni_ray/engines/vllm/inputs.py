"""A prompt with the encoder stage's embeddings in it, in the forms that vLLM takes."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from vllm.inputs import embeds_input, mm_input, tokens_input
from vllm.multimodal.inputs import (
    MultiModalBatchedField,
    MultiModalFieldElem,
    MultiModalKwargsItem,
    MultiModalKwargsItems,
    PlaceholderRange,
)

from omni_ray.engines.prompt import Prompt

PIECE = 256  # rows; vLLM's encoder cache must hold a whole item


def engine_input(prompt: Prompt, emitted: Sequence[int], mrope: bool, dtype: torch.dtype) -> Any:
    tokens = [*prompt.tokens, *emitted]
    if not prompt.media:
        return tokens_input(tokens)
    return _as_items(prompt, tokens, dtype) if mrope else _as_embeddings(prompt, tokens, dtype)


def _as_embeddings(prompt: Prompt, tokens: list[int], dtype: torch.dtype) -> Any:
    embeddings = torch.zeros(len(tokens), prompt.media[0].rows.shape[1], dtype=dtype)
    is_token = torch.ones(len(tokens), dtype=torch.bool)
    for where, rows in prompt.media_within(0, len(tokens)):
        embeddings[where], is_token[where] = torch.tensor(rows), False
    return embeds_input(embeddings, prompt_token_ids=tokens, is_token_ids=is_token.tolist())


def _as_items(prompt: Prompt, tokens: list[int], dtype: torch.dtype) -> Any:
    """Send all media as multimodal items of one kind, which the family's model class unpacks.

    vLLM's prompt embeddings have no M-RoPE positions, and cannot add to the early layers.
    """
    # Each item also has the position of the token after it, from which text continues.
    positions = Prompt([*prompt.tokens, 0], prompt.media).positions()
    items, hashes, ranges = [], [], []
    for media in prompt.media:
        for first in range(0, len(media.rows), PIECE):
            rows, start = media.rows[first : first + PIECE], media.start + first
            own_positions = positions[:, start : start + len(rows) + 1].astype("int64")
            # From real placeholders, vLLM would pair one request's audio with another's video.
            tokens[start : start + len(rows)] = [0] * len(rows)
            fields = {
                "rows": MultiModalFieldElem(
                    torch.tensor(rows, dtype=dtype), MultiModalBatchedField()
                ),
                "positions": MultiModalFieldElem(
                    torch.tensor(own_positions), MultiModalBatchedField(keep_on_cpu=True)
                ),
            }
            items.append(MultiModalKwargsItem(fields))
            # With a digest, a clip still hits vLLM's cache if its rows are rounded another way.
            content = media.digest + first.to_bytes(4) if media.digest else rows.tobytes()
            hashes.append(hashlib.sha256(content + own_positions.tobytes()).hexdigest())
            ranges.append(PlaceholderRange(offset=start, length=len(rows)))
    kwargs = MultiModalKwargsItems({"image": items})
    return mm_input(tokens, kwargs, {"image": hashes}, {"image": ranges})
