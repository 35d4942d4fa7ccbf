"""Word error rate, after Whisper's own normalisers. Scripts without spaces count by character."""

from collections.abc import Iterable, Mapping

import jiwer
from transformers.models.whisper.english_normalizer import (
    BasicTextNormalizer,
    EnglishTextNormalizer,
)

UNSPACED = ("zh", "yue", "ja", "th")


def error_rate(
    cases: Iterable[tuple[str, str, str]], spellings: Mapping[str, str] | None = None
) -> float:
    """Each case is what was said, what was heard, and the language."""
    english, basic = EnglishTextNormalizer(dict(spellings or {})), BasicTextNormalizer()

    def normal(text: str, language: str) -> str:
        plain: str = english(text) if language == "en" else basic(text)
        return " ".join(plain.replace(" ", "")) if language in UNSPACED else plain

    pairs = [(normal(said, language), normal(heard, language)) for said, heard, language in cases]
    return float(jiwer.wer([said for said, _ in pairs], [heard for _, heard in pairs]))
