"""Has a server say each sentence, and scores the speech by its transcript and its voice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path
from statistics import fmean

import numpy as np

from omni_ray.archive.files import write_atomically
from omni_ray.cli.client import Refused
from omni_ray.cli.eval.audio import RATE, read_audio
from omni_ray.cli.eval.results import (
    AccuracyMetric,
    Evaluation,
    Failure,
    FailureKind,
    GroupScore,
    SampleFailed,
    grouped,
)
from omni_ray.cli.eval.seed_tts.judges import Judge
from omni_ray.cli.eval.seed_tts.layout import SeedSentence
from omni_ray.cli.eval.seed_tts.similarity import SpeakerSimilarity
from omni_ray.cli.eval.server import ServedModel, data_url
from omni_ray.cli.eval.transcripts import TranscriptResult
from omni_ray.cli.reference_models import wav
from omni_ray.errors import OmniError
from omni_ray.media.samples import SILENT
from omni_ray.payload import Array
from omni_ray.text.wer import without_punctuation

LONGEST_SECONDS = 600  # of a sentence's speech


@dataclass(frozen=True, kw_only=True)
class SpeechResult(TranscriptResult):
    seconds: float = 0
    similarity: float | None = None  # None in a preset voice


class SeedTtsEvaluation(Evaluation[SeedSentence, SpeechResult]):
    """With `similarity`, each prompt is cloned. Without it, the preset `voice` speaks."""

    def __init__(
        self,
        model: ServedModel,
        judge: Judge,
        *,
        similarity: SpeakerSimilarity | None,
        voice: str | None,
        threshold: float | None,
        min_similarity: float | None,
        audio_folder: Path | None,
    ) -> None:
        self._model, self._judge, self._similarity, self._voice = model, judge, similarity, voice
        self._threshold, self._min_similarity = threshold, min_similarity
        self._audio_folder = audio_folder
        encoder = similarity.name if similarity else None
        self.settings = {"model": model.name, "judge": judge.name, "similarity_model": encoder}

    def run(self, sample: SeedSentence) -> SpeechResult:
        similarity = None
        if self._similarity and (prompt := sample.prompt):
            prompt_audio = read_audio(prompt.audio.read_bytes(), str(prompt.audio))
            speech = self._speak(sample, _cloning_fields(prompt.audio, prompt.text))
            similarity = self._similarity.between(prompt_audio, speech)
        else:
            speech = self._speak(sample, {"voice": self._voice or ""})
        try:
            transcript = self._judge.transcribe(speech, sample.language)
        except OmniError as error:
            raise SampleFailed(FailureKind.JUDGE, error.message) from None
        result = SpeechResult.of(sample, transcript, without_punctuation)
        return replace(result, seconds=len(speech) / RATE, similarity=similarity)

    def failed(self, sample: SeedSentence, failure: Failure) -> SpeechResult:
        result = SpeechResult.of(sample, "", without_punctuation, failure)
        return replace(result, similarity=0.0 if self._similarity else None)

    def scores(self, results: Sequence[SpeechResult]) -> Iterator[GroupScore]:
        """Means over the sentences, whatever their lengths, as in the set's own scripts."""
        for name, group in grouped(results, lambda result: result.group).items():
            rate = fmean(result.errors.rate for result in group)
            yield GroupScore(name, group[0].metric, rate, len(group), self._threshold)
            if self._similarity:
                similarity = fmean(result.similarity or 0 for result in group)
                yield GroupScore(
                    name, AccuracyMetric.SIMILARITY, similarity, len(group), self._min_similarity
                )

    def _speak(self, sample: SeedSentence, voice: dict[str, str]) -> Array:
        try:
            file = self._model.speak(sample.text, voice)
        except Refused as error:
            if sample.prompt and error.status == HTTPStatus.BAD_REQUEST:
                raise Refused(f"{error} (for a model that cannot clone, use --voice)") from None
            raise
        speech = read_audio(file, "the server's speech", LONGEST_SECONDS)
        if not len(speech) or np.ptp(speech) < SILENT:
            raise SampleFailed(FailureKind.AUDIO, "the server's speech is silent")
        if self._audio_folder:
            self._save(speech, self._audio_folder / sample.group / f"{sample.id}.wav")
        return speech

    def _save(self, speech: Array, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            write_atomically(path, [wav(speech, RATE)])
        except OmniError as error:
            raise SampleFailed(FailureKind.AUDIO, error.message) from None


def _cloning_fields(audio: Path, text: str) -> dict[str, str]:
    """vLLM-Omni's fields. Its Qwen3-TTS clones only with that `task_type`."""
    fields = {"ref_audio": data_url(audio), "task_type": "Base"}
    return fields | {"ref_text": text} if text else fields
