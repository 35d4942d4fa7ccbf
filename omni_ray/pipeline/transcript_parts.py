"""Splits a window's transcript between its words: into sentences, or where the speaker changes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from omni_ray.messages import TranscriptChunk
from omni_ray.text.line_breaks import has_comma, is_last_word

PAUSE_SECONDS = 1.0
LONG_SENTENCE_SECONDS = 10.0


def sentences_of(
    window: TranscriptChunk, pause_seconds: float = PAUSE_SECONDS
) -> list[TranscriptChunk]:
    """A window in parts that end with a sentence, at a pause, or at a long sentence's comma.

    A window without word times is one part, and one without text is none.
    """
    if not window.text.strip():
        return []
    if not (words := window.words):
        return [window]
    cuts, start = [], words[0].start
    for number, (word, following) in enumerate(pairwise(words), 1):
        ends = (
            is_last_word(word.word)
            or following.start - word.end > pause_seconds
            or (has_comma(word.word) and word.end - start > LONG_SENTENCE_SECONDS)
        )
        # Each part needs text and time.
        if ends and any(map(str.isalnum, following.word)) and word.end > start:
            cuts.append(number)
            start = following.start
    return split_before(window, cuts)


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
