"""Word times, from the path that the decoder's attention takes through the audio."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omni_ray.payload import Array

SECONDS_PER_FRAME = 0.02
SMOOTHING = 7  # frames
# The path has no place for a pause, which it gives to a word beside it.
SECONDS_PER_LETTER, SHORTEST_CAP = 0.15, 0.7
UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "MYANMAR", "KHMER")


def timed_words(
    tokenizer: Any, tokens: list[int], attention: Sequence[Array], seconds: float
) -> list[dict[str, Any]]:
    """`attention` has the `[heads, frames]` scores behind each token, and behind the end.

    The words, joined, are exactly the text.
    """
    frames = best_path(_affinity(np.stack(attention[: len(tokens) + 1])))
    starts = [min(frame * SECONDS_PER_FRAME, seconds) for frame in frames]
    words: list[dict[str, Any]] = []
    for text, first, after in _pieces(tokenizer, tokens):
        said = any(character.isalnum() for character in text)
        unspaced = unicodedata.name(text[0], "").startswith(UNSPACED) and text[0].isalnum()
        if not words or text[0].isspace() or unspaced:
            words.append({"word": "", "tokens": [], "start": starts[first], "end": starts[after]})
        words[-1]["word"] += text
        words[-1]["tokens"] += tokens[first:after]
        if said:
            words[-1]["end"] = starts[after]
    for word in words:
        longest = max(SHORTEST_CAP, SECONDS_PER_LETTER * len(word["word"]))
        if not any(character.isdigit() for character in word["word"]):
            word["start"] = max(word["start"], word["end"] - longest)
    return words


def best_path(gains: Array) -> list[int]:
    """The frame at which each token starts, on the rising path through `gains` that sums most."""
    total, entries = np.full(gains.shape[1], -np.inf), list[tuple[Array, Array]]()
    total[0] = 0
    for row in gains.astype(np.float64):
        # A token starts in the last frame of the one before it, or in the next.
        stepped = np.append(-np.inf, total[:-1]) if entries else total
        sums = row.cumsum()
        entering = np.maximum(total, stepped) - (sums - row)
        entries.append((entering, stepped > total))
        total = np.maximum.accumulate(entering) + sums
    starts, end = [], gains.shape[1] - 1
    for entering, steps in reversed(entries):
        starts.append(start := int(entering[: end + 1].argmax()))
        end = start - int(steps[start])
    return starts[::-1]


def _affinity(scores: Array) -> Array:
    """`[tokens, frames]`: how much more each token attends to a frame than the others do."""
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    weights /= weights.sum(axis=2, keepdims=True)
    weights = (weights - weights.mean(axis=0)) / (weights.std(axis=0) + 1e-12)
    padded = np.pad(weights, [(0, 0), (0, 0), (SMOOTHING // 2,) * 2], "reflect")
    medians = (np.sort(sliding_window_view(token, SMOOTHING, axis=1)) for token in padded)
    return np.stack([token[..., SMOOTHING // 2].mean(axis=0) for token in medians])


def _pieces(tokenizer: Any, tokens: list[int]) -> Iterator[tuple[str, int, int]]:
    """Runs of tokens that end on a whole character."""
    first = 0
    for after in range(1, len(tokens) + 1):
        text = tokenizer.decode(tokens[first:after])
        if text and (not text.endswith("\ufffd") or after == len(tokens)):
            yield text, first, after
            first = after
