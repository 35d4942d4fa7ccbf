"""Word timestamps, by dynamic time warping over the decoder's cross-attention."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omni_ray.messages import WordTime
from omni_ray.payload import Array
from omni_ray.text.scripts import starts_unspaced

SECONDS_PER_FRAME = 0.02
SMOOTHING = 7  # frames
# A word's duration is capped, since the path adds any pause to a word beside it.
SECONDS_PER_LETTER, SHORTEST_CAP = 0.15, 0.7


def timed_words(
    tokenizer: Any, tokens: list[int], attention: Sequence[Array], seconds: float, offset: float = 0
) -> list[WordTime]:
    """The words of a window that starts at `offset` seconds. Joined, they are exactly the text.

    `attention` has the `[heads, frames]` cross-attention scores of each token, and of the end.
    """
    frames = best_path(_affinity(np.stack(attention[: len(tokens) + 1])))
    times = [min(frame * SECONDS_PER_FRAME, seconds) for frame in frames]
    words = []
    for group in word_pieces(tokenizer, tokens):
        texts, firsts, afters = zip(*group, strict=True)
        word, own_tokens = "".join(texts), tokens[firsts[0] : afters[-1]]
        spoken = [after for text, _, after in group if any(map(str.isalnum, text))]
        start, end = times[firsts[0]], times[max(spoken, default=afters[0])]
        if not any(map(str.isdigit, word)):
            start = max(start, end - max(SHORTEST_CAP, SECONDS_PER_LETTER * len(word)))
        words.append(WordTime(word=word, start=offset + start, end=offset + end, tokens=own_tokens))
    return words


def word_pieces(tokenizer: Any, tokens: list[int]) -> list[list[tuple[str, int, int]]]:
    """For each word, its pieces: their text, first token, and the token after."""
    groups: list[list[tuple[str, int, int]]] = []
    for text, first, after in _pieces(tokenizer, tokens):
        if not groups or text[0].isspace() or (starts_unspaced(text) and text[0].isalnum()):
            groups.append([])
        groups[-1].append((text, first, after))
    return groups


def best_path(gains: Array) -> list[int]:
    """The frame at which each token starts, on the monotonic path with the most `gains`."""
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
