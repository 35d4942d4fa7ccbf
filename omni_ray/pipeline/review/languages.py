"""Keeps a recording in its language, except where it is clearly spoken in another.

A model detects each window's language alone, and a short or unclear window misleads it.
"""

from collections import defaultdict
from contextlib import aclosing
from dataclasses import replace

import numpy as np

from omni_ray.messages import Stream, TranscribeOptions
from omni_ray.pipeline.review.drafts import Draft, Transcribe, redone
from omni_ray.pipeline.review.repair import repaired

# Text waits for this much speech in one language, weighted by its probability, or so many windows.
ENOUGH_SECONDS, MOST_HELD = 2.5, 8
SURE, SURE_LOGPROB = 0.97, -0.5
# The score that changes the language, by seconds of speech. See `_is_own_language`.
NEEDED_SCORE = {0.4: 1.25, 0.7: 1.05, 1.2: 0.93, 3.0: 0.65}
# A strong accent can fool the detector. The text then reads worse, and that is a veto.
GAIN_WEIGHT, LEAST_GAIN = 0.3, -0.25


async def in_steady_language(
    transcribe: Transcribe, options: TranscribeOptions, drafts: Stream[Draft]
) -> Stream[Draft]:
    """The drafts, of which those with a doubtful language are redone in the one around them."""
    current: Draft | None = None  # the latest that has enough speech to go by
    held: list[Draft] = []

    async def release() -> list[Draft]:
        nonlocal current
        current, finals = current or _likeliest(held), list[Draft]()
        while held:
            parts = await _settled(transcribe, options, draft := held.pop(0), current)
            if parts[0] is draft and _weight(draft) >= ENOUGH_SECONDS:
                current = draft
            finals += parts
        return finals

    async with aclosing(drafts):
        async for draft in drafts:
            held.append(draft)
            weight = max(_weights(held).values(), default=ENOUGH_SECONDS)
            if current or weight >= ENOUGH_SECONDS or len(held) == MOST_HELD:
                for final in await release():
                    yield final
    for final in await release():
        yield final


async def _settled(
    transcribe: Transcribe, options: TranscribeOptions, draft: Draft, current: Draft | None
) -> list[Draft]:
    """The draft, unless its window reads as well in the current language."""
    if not current or not _weight(draft) or draft.chunk.language == current.chunk.language:
        return [draft]
    if _is_beyond_doubt(draft):
        return [draft]
    assert draft.window
    options = replace(options, language=current.chunk.language)
    (other,) = await redone(transcribe, options, draft, [draft.window])
    if _is_own_language(draft, other):
        return [draft]
    probability = current.chunk.language_probability
    parts = [
        replace(part, chunk=replace(part.chunk, language_probability=probability))
        for part in await repaired(transcribe, options, other)
        if part.chunk.text
    ]
    return parts or [draft]


def _is_own_language(detected: Draft, other: Draft) -> bool:
    """Weighs the detector's probability, and how much likelier the text is in that language."""
    gain = detected.chunk.logprob - other.chunk.logprob
    score = (detected.chunk.language_probability or 0.0) + GAIN_WEIGHT * min(gain, 1.0)
    needed = np.interp(detected.spoken_seconds, list(NEEDED_SCORE), list(NEEDED_SCORE.values()))
    return gain > LEAST_GAIN and score >= float(needed)


def _is_beyond_doubt(draft: Draft) -> bool:
    chunk, is_long = draft.chunk, _weight(draft) >= ENOUGH_SECONDS
    return is_long and (chunk.language_probability or 0.0) >= SURE and chunk.logprob > SURE_LOGPROB


def _weight(draft: Draft) -> float:
    """How much it says for its language. Nothing, unless the model detected that."""
    if not (draft.window and draft.chunk.text):
        return 0.0
    return (draft.chunk.language_probability or 0.0) * draft.spoken_seconds


def _weights(drafts: list[Draft]) -> dict[str | None, float]:
    weights = defaultdict[str | None, float](float)
    for draft in filter(_weight, drafts):
        weights[draft.chunk.language] += _weight(draft)
    return weights


def _likeliest(drafts: list[Draft]) -> Draft | None:
    """The weightiest draft in the weightiest language."""
    weights = _weights(drafts)
    return max(
        filter(_weight, drafts),
        key=lambda draft: (weights[draft.chunk.language], _weight(draft)),
        default=None,
    )
