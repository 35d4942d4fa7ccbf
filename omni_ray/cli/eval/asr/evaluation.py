"""Has a server transcribe each utterance, and scores the transcripts as Whisper's paper does."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from omni_ray.cli.eval.asr.layouts import AsrClip
from omni_ray.cli.eval.audio import blaming_damage
from omni_ray.cli.eval.lists import read_text
from omni_ray.cli.eval.results import Evaluation, Failure, GroupScore, grouped
from omni_ray.cli.eval.server import ServedModel
from omni_ray.cli.eval.transcripts import TranscriptResult
from omni_ray.errors import OmniError
from omni_ray.text.wer import Errors, whisper_normaliser


class AsrEvaluation(Evaluation[AsrClip, TranscriptResult]):
    def __init__(
        self,
        model: ServedModel,
        threshold: float | None = None,
        spellings: Mapping[str, str] | None = None,
    ) -> None:
        self._model, self._threshold = model, threshold
        self._normalise = whisper_normaliser(spellings)
        self.settings = {"model": model.name}

    def run(self, sample: AsrClip) -> TranscriptResult:
        name, file = sample.upload()
        with blaming_damage(sample.audio):
            transcript = self._model.transcribe(name, file, sample.language)
        return TranscriptResult.of(sample, transcript, self._normalise)

    def failed(self, sample: AsrClip, failure: Failure) -> TranscriptResult:
        return TranscriptResult.of(sample, "", self._normalise, failure)

    def scores(self, results: Sequence[TranscriptResult]) -> Iterator[GroupScore]:
        """Each group's errors over its words, so that a long utterance weighs more."""
        for name, group in grouped(results, lambda result: result.group).items():
            total = sum((result.errors for result in group), Errors())
            yield GroupScore(name, group[0].metric, total.rate, len(group), self._threshold)


def read_spellings(path: Path) -> dict[str, str]:
    try:
        return TypeAdapter(dict[str, str]).validate_json(read_text(path))
    except ValidationError:
        raise OmniError(f"{path} must be a JSON object that maps words to words") from None
