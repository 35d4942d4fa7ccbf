"""Finds which of a phrase's phonemes belong to which of its words."""

from collections.abc import Sequence
from difflib import SequenceMatcher


def word_spans(alone: Sequence[Sequence[str]], phrase: Sequence[str]) -> list[tuple[int, int]]:
    """Each word's first phoneme in `phrase` and the one after its last.

    `alone` has the phonemes of each word said by itself. A phrase sounds unlike that, and some of
    its words merge, so the two are aligned.
    """
    owners = [(number, phoneme) for number, word in enumerate(alone) for phoneme in (*word, " ")]
    matcher = SequenceMatcher(None, [phoneme for _, phoneme in owners], phrase, autojunk=False)
    indices: list[list[int]] = [[] for _ in alone]
    for _, first, after, start, end in matcher.get_opcodes():
        for index in range(start, end):
            share = (index - start) * (after - first) // (end - start)
            if phrase[index].isalpha():
                indices[owners[min(first + share, len(owners) - 1)][0]].append(index)
    spans, end = [], 0
    for owned in indices:
        start, end = (owned[0], owned[-1] + 1) if owned else (end, end)
        spans.append((start, end))
    return spans
