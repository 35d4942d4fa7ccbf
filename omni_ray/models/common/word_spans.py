"""Finds which of a phrase's phonemes belong to which of its words."""

import re
from collections.abc import Callable, Iterable, Sequence
from difflib import SequenceMatcher

from omni_ray.text.words import Word

# Dictionaries' spellings of IPA, as espeak-ng writes them.
IPA_SPELLINGS = str.maketrans(
    {"'": "ˈ", "’": "ˈ", ",": "ˌ", ":": "ː", "g": "ɡ", "ʧ": "tʃ", "ʤ": "dʒ", "ɝ": "ɜː", "ɫ": "l"}
    | dict.fromkeys(".-·‿()\u035c\u0361\u032f")
)
VOWELS = "aeiouyæɐɑɒɔəɘɚɛɜɞɤɨɪɯɵøœʉʊʌʏᵻ"


def phrase_phonemes(
    words: Sequence[Word],
    read: Callable[[str], Sequence[str]],
    read_ipa: Callable[[str], Iterable[str]],
) -> tuple[list[str], list[tuple[int, int]]]:
    """A phrase's phonemes, and each word's span of them, given a way to `read` any text.

    A word with IPA is first read as another word, since "a" and "the" sound wrong alone.
    """
    texts = [_stand_in(word) if word.ipa else word.spoken for word in words]
    phrase = read(" ".join(filter(None, texts)))
    alone = [read(text) if text else [] for text in texts]
    phonemes, spans, done = list[str](), list[tuple[int, int]](), 0
    for word, (start, end) in zip(words, word_spans(alone, phrase), strict=True):
        phonemes += phrase[done:start]
        first, done = len(phonemes), end
        phonemes += read_ipa(_as_espeak_writes(word.ipa)) if word.ipa else phrase[start:end]
        spans.append((first, len(phonemes)))
    return [*phonemes, *phrase[done:]], spans


def _stand_in(word: Word) -> str:
    """A word that begins as the IPA does, within the same punctuation."""
    other = "okra" if word.ipa.lstrip("ˈˌ'")[:1] in VOWELS else "mocha"
    return re.sub(r"\w(?:.*\w)?|$", other, word.spoken, count=1)


def _as_espeak_writes(ipa: str) -> str:
    """It puts a stress mark before the syllable's vowel, where dictionaries put it first."""
    return re.sub(f"([ˈˌ])([^{VOWELS}ˈˌ ]+)(?=[{VOWELS}])", r"\2\1", ipa.translate(IPA_SPELLINGS))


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
