"""Finds the speech that a transcript has left out, and where to cut its window for another try."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from omni_ray.media.phrases import (
    FRAME_SECONDS,
    VOICED,
    FrameSpan,
    clarity,
    runs,
    utterances,
    voiced_seconds,
)
from omni_ray.messages import TranscriptChunk
from omni_ray.payload import Array
from omni_ray.pipeline.review.noise import CERTAIN, CLEAR

# In VAD frames of 32 ms. The longest speech between two tokens, and before the first.
LONGEST_TOKEN, LONGEST_LEAD = 41, 22
SHORTEST_UTTERANCE, SLACK = 10, 5  # a token's time may be out by the slack
NEARBY, LONG_PAUSE = 60, 16
# For a model that does not say where it heard its tokens. Speech has over three a second.
SPARSE_TOKENS_PER_SECOND = 1.2


def missed(chunk: TranscriptChunk, speech: Array) -> list[FrameSpan]:
    """The stretches of clear speech for which the transcript has no words."""
    assert chunk.evidence
    if chunk.text and (heard_at := chunk.evidence.heard_at) is not None:
        spans = _without_tokens(speech, (heard_at / FRAME_SECONDS).astype(int))
        return [(start, end) for start, end in spans if clarity(speech[start:end]) >= CLEAR]
    is_sparse = len(chunk.tokens) < SPARSE_TOKENS_PER_SECOND * (voiced_seconds(speech) - 1)
    has_failed = not chunk.text or is_sparse or chunk.evidence.looped
    return [(0, len(speech))] if has_failed and clarity(speech) >= CERTAIN else []


def _without_tokens(speech: Array, tokens: Array) -> list[FrameSpan]:
    flags = np.zeros(len(speech), bool)
    for number, (start, end) in enumerate(pairwise([0, *tokens, len(speech)])):
        if np.sum(speech[start:end] > VOICED) > (LONGEST_TOKEN if number else LONGEST_LEAD):
            flags[start:end] = True
    for start, end in utterances(speech):
        is_heard = np.any((tokens >= start - SLACK) & (tokens < end + SLACK))
        if end - start >= SHORTEST_UTTERANCE and not is_heard:
            flags[start:end] = True
    return runs(flags)


def cuts_near(speech: Array, frames: Iterable[int]) -> list[int]:
    """A cut in the best pause near each frame, such that every part has some speech."""
    cuts = [0]
    for cut in sorted({_pause_near(speech, frame) for frame in frames}):
        if min(clarity(speech[cuts[-1] : cut]), clarity(speech[cut:])) > VOICED:
            cuts.append(cut)
    return cuts[1:]


def _pause_near(speech: Array, frame: int) -> int:
    def cost(pause: FrameSpan) -> int:
        start, end = pause
        return max(start - frame, frame - end, 0) - 2 * min(end - start, LONG_PAUSE)

    # The window's edges count as long pauses.
    edges = [(-LONG_PAUSE, 0), (len(speech), len(speech) + LONG_PAUSE)]
    start, end = min([*edges, *runs(speech < VOICED)], key=cost)
    if max(start - frame, frame - end) <= NEARBY:
        return min(max((start + end) // 2, 0), len(speech))
    first = frame - NEARBY // 2
    return first + int(speech[first : first + NEARBY].argmin())
