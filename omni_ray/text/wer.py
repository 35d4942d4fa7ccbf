"""Word error rate, after Whisper's own normalisers. Scripts without spaces count by character."""

from collections.abc import Iterable, Mapping

import jiwer
from transformers.models.whisper import english_normalizer

from omni_ray.text.scripts import UNSPACED_LANGUAGES


def error_rate(
    cases: Iterable[tuple[str, str, str]], spellings: Mapping[str, str] | None = None
) -> float:
    """The WER over all the cases. Each is a reference, a hypothesis and their language."""
    english = english_normalizer.EnglishTextNormalizer(dict(spellings or {}))
    basic = english_normalizer.BasicTextNormalizer()

    def normal(text: str, language: str) -> str:
        plain: str = english(text) if language == "en" else basic(text)
        return " ".join(plain.replace(" ", "")) if language in UNSPACED_LANGUAGES else plain

    pairs = [(normal(ref, language), normal(hyp, language)) for ref, hyp, language in cases]
    return float(jiwer.wer([ref for ref, _ in pairs], [hyp for _, hyp in pairs]))
