"""Word times, from the path that the decoder's attention takes through the audio."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

SECONDS_PER_FRAME = 0.02
# The path has no place for a pause, which it gives to a word beside it.
SECONDS_PER_LETTER, SHORTEST_CAP = 0.15, 0.7
UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "MYANMAR", "KHMER")


def timed_words(
    tokenizer: Any, tokens: list[int], path: Sequence[tuple[int, int]], seconds: float
) -> list[dict[str, Any]]:
    """`path` pairs token numbers with frames. The words, joined, are exactly the text."""
    starts = [seconds] * (len(tokens) + 1)
    for number, frame in reversed(path):
        starts[number] = min(frame * SECONDS_PER_FRAME, seconds)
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


def _pieces(tokenizer: Any, tokens: list[int]) -> Iterator[tuple[str, int, int]]:
    """Runs of tokens that end on a whole character."""
    first = 0
    for after in range(1, len(tokens) + 1):
        text = tokenizer.decode(tokens[first:after])
        if text and (not text.endswith("\ufffd") or after == len(tokens)):
            yield text, first, after
            first = after
