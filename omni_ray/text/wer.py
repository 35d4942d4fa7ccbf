"""Word error rate, after Whisper's own normalisers. Scripts without spaces count by character."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import jiwer
from opencc import OpenCC
from transformers.models.whisper import english_normalizer

from omni_ray.text.scripts import UNSPACED_LANGUAGES

Normaliser = Callable[[str, str], str]  # takes a text and its language
CHINESE = ("zh", "yue")


@dataclass(frozen=True)
class Errors:
    """An edit distance and its reference's length, both in words or both in characters."""

    count: int = 0
    length: int = 0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(self.count + other.count, self.length + other.length)

    @property
    def rate(self) -> float:
        return self.count / max(self.length, 1)


def error_rate(
    cases: Iterable[tuple[str, str, str]], spellings: Mapping[str, str] | None = None
) -> float:
    """The WER over all the cases. Each is a reference, a hypothesis and their language."""
    normalise = whisper_normaliser(spellings)
    return sum((count_errors(*case, normalise) for case in cases), Errors()).rate


def count_errors(reference: str, hypothesis: str, language: str, normalise: Normaliser) -> Errors:
    """The substitutions, deletions and insertions that turn one text into the other."""

    def tokens(text: str) -> list[str]:
        # Whisper's normaliser expands "don't", but only with a straight apostrophe and space.
        plain = normalise(unicodedata.normalize("NFKC", text).replace("’", "'"), language)
        if language in CHINESE:  # Whisper writes either script, whatever it hears
            plain = _to_simplified().convert(plain)
        return list("".join(plain.split())) if language in UNSPACED_LANGUAGES else plain.split()

    expected = tokens(reference)
    edits = jiwer.process_words(" ".join(expected), " ".join(tokens(hypothesis)))
    return Errors(edits.substitutions + edits.deletions + edits.insertions, len(expected))


def whisper_normaliser(spellings: Mapping[str, str] | None = None) -> Normaliser:
    """`spellings` maps British to American, as a Whisper checkpoint's normalizer.json does."""
    english = english_normalizer.EnglishTextNormalizer(dict(spellings or {}))
    basic = english_normalizer.BasicTextNormalizer()
    return lambda text, language: english(text) if language == "en" else basic(text)


def without_punctuation(text: str, language: str) -> str:
    """Seed-TTS's normaliser: lower case, and no punctuation or symbol but the apostrophe."""
    kept = (c for c in text.lower() if c == "'" or unicodedata.category(c)[0] not in "PS")
    return "".join(kept)


@cache
def _to_simplified() -> OpenCC:
    return OpenCC("t2s")
