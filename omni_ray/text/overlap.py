"""Aligns two transcripts of overlapping audio, to join them with no word doubled or lost.

They are compared by letter, since two transcripts seldom spell and split every word alike.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate, product

from rapidfuzz.distance import Levenshtein

from omni_ray.text.scripts import UNSPACED_RANGES

_GAP = r"\s\-–—.,!?;:…\"“”«»()¿¡。，、！？；：「」।؟،"  # for a regex's [...]
_OTHER = rf"[^{_GAP}\d{UNSPACED_RANGES}]"
_UNIT = re.compile(rf"[{_GAP}]*(?:[\d{UNSPACED_RANGES}]|{_OTHER}+|\Z)")


def units(text: str) -> list[str]:
    """Words, digits and the characters of unspaced scripts. Joined, they are the text.

    Each has the spaces and punctuation before it, since only the next word settles those.
    """
    return [unit for unit in _UNIT.findall(text) if unit]


def letters(text: str) -> str:
    """The text without its spaces, punctuation and case."""
    return re.sub(f"[{_GAP}]", "", text).casefold()


def covered(
    known: Sequence[str], heard: Sequence[str], optional: int = 0, counts: range | None = None
) -> int:
    """How many of the first units of `heard` say what the `known` ones do.

    `heard` may lack the first `optional` known units. The answer is one of `counts`, if given.
    """
    known_letters = [letters(unit) for unit in known]
    tails = ["".join(known_letters[first:]) for first in range(optional + 1)]
    return _best_count(tails, map(letters, heard), counts or range(len(heard) + 1))


def matching_end(text: str, heard: Sequence[str]) -> str:
    """The last units of `heard` that say what `text` does, without the punctuation before them."""
    backwards = (letters(unit)[::-1] for unit in reversed(heard))
    count = _best_count([letters(text)[::-1]], backwards, range(len(heard) + 1))
    return re.sub(f"^[{_GAP}]*?(?=[^{_GAP}]|[¿¡「])", "", "".join(heard[len(heard) - count :]))


def similarity(first: str, second: str) -> float:
    """From 0 to 1. Unrelated sentences have about 0.25."""
    return Levenshtein.normalized_similarity(letters(first), letters(second))


def _best_count(targets: Sequence[str], pieces: Iterable[str], counts: range) -> int:
    """The least count of pieces that match one of the targets best."""
    prefixes = ["", *accumulate(pieces)]

    def score(choice: tuple[int, str]) -> float:
        # An equal letter gains 1, a different one loses 1, and one without a partner loses 1.5.
        prefix, target = prefixes[choice[0]], choice[1]
        return (len(prefix) + len(target)) / 2 - 2 * Levenshtein.distance(prefix, target)

    return max(product(counts, targets), key=score)[0]
