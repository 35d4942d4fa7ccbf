"""Splits a window's transcript between its words, as where the speaker changes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from omni_ray.messages import TranscriptChunk


def split_before(window: TranscriptChunk, cuts: Sequence[int]) -> list[TranscriptChunk]:
    """The window in parts, with a new one at each of these words. `cuts` are rising indexes.

    Each part has its own text, times, tokens and log probabilities. The window must have `words`.
    """
    words = window.words
    assert words
    token_edges = [0, *accumulate(len(word.tokens) for word in words)]
    parts = []
    for first, last in pairwise([0, *cuts, len(words)]):
        own, tokens = words[first:last], slice(token_edges[first], token_edges[last])
        part = replace(
            window,
            text="".join(word.word for word in own),
            words=own,
            start=own[0].start,
            end=own[-1].end,
            tokens=window.tokens[tokens],
            logprobs=window.logprobs and window.logprobs[tokens],
        )
        parts.append(part)
    return parts
