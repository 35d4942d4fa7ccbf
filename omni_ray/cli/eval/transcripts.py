"""A transcript scored against its text, which `asr` and `seed-tts` share."""

from dataclasses import dataclass
from typing import Self

from omni_ray.cli.eval.results import AccuracyMetric, Failure, Result
from omni_ray.cli.eval.selection import SpokenText
from omni_ray.text.scripts import UNSPACED_LANGUAGES
from omni_ray.text.wer import Errors, Normaliser, count_errors


@dataclass(frozen=True, kw_only=True)
class TranscriptResult(Result):
    group: str
    language: str
    text: str
    transcript: str
    errors: Errors

    @classmethod
    def of(
        cls,
        sample: SpokenText,
        transcript: str,
        normalise: Normaliser,
        failure: Failure | None = None,
    ) -> Self:
        return cls(
            id=sample.id,
            failure=failure,
            group=sample.group,
            language=sample.language,
            text=sample.text,
            transcript=transcript,
            errors=count_errors(sample.text, transcript, sample.language, normalise),
        )

    @property
    def metric(self) -> AccuracyMetric:
        return AccuracyMetric.CER if self.language in UNSPACED_LANGUAGES else AccuracyMetric.WER

    @property
    def loss(self) -> float:
        return self.errors.rate

    def describe(self) -> str:
        rate = f"{self.metric} {self.errors.rate:.0%}"
        return f"{rate}\n  text:  {self.text[:200]!r}\n  heard: {self.transcript[:200]!r}"
