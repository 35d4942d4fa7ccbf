"""Asks a server each question about its video, and scores the share of right letters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from omni_ray.cli.eval.audio import blaming_damage
from omni_ray.cli.eval.daily_omni.layout import Question
from omni_ray.cli.eval.daily_omni.letters import chosen_letter
from omni_ray.cli.eval.daily_omni.media import Media
from omni_ray.cli.eval.results import (
    AccuracyMetric,
    Evaluation,
    Failure,
    FailureKind,
    GroupScore,
    Result,
    grouped,
)
from omni_ray.cli.eval.server import ServedModel, base64_of, data_url

PROMPT = """\
Answer this multiple-choice question about the {subject}.

{question}
{choices}

Reply with only the capital letter of the best choice."""
SUBJECTS = {Media.VIDEO: "video", Media.AUDIO: "audio"}


@dataclass(frozen=True, kw_only=True)
class AnswerResult(Result):
    type: str
    duration: str
    question: str
    answer: str
    reply: str
    letter: str | None  # the one in the reply
    correct: bool

    @property
    def loss(self) -> float:
        return float(not self.correct)

    def describe(self) -> str:
        return f"{self.letter} instead of {self.answer}\n  question: {self.question[:200]!r}"


class DailyOmniEvaluation(Evaluation[Question, AnswerResult]):
    def __init__(
        self,
        model: ServedModel,
        media: Media,
        threshold: float | None,
        system: str,
        max_tokens: int,
    ) -> None:
        self._model, self._media, self._threshold = model, media, threshold
        self._system, self._max_tokens = system, max_tokens
        self.settings = {"model": model.name}

    def run(self, sample: Question) -> AnswerResult:
        sound = sample.video if self._media is Media.AUDIO_IN_VIDEO else sample.audio
        with blaming_damage(sound):
            choice = self._model.chat(self._request(sample))
        reply = choice.message.content or ""
        if letter := chosen_letter(reply, sample.choices):
            return _result(sample, reply, letter)
        problem = f"the reply chooses no one letter: {reply[:80]!r}"
        if choice.finish_reason == "length":
            problem = "the reply was cut before it chose a letter; see --max-tokens"
        return _result(sample, reply, None, Failure(FailureKind.PARSE, problem))

    def failed(self, sample: Question, failure: Failure) -> AnswerResult:
        return _result(sample, "", None, failure)

    def scores(self, results: Sequence[AnswerResult]) -> Iterator[GroupScore]:
        """By question type and by the video's length. Only the total has a threshold."""
        timed = [result for result in results if result.duration]
        by_type = grouped(results, lambda result: result.type)
        by_duration = grouped(timed, lambda result: f"{result.duration} videos")
        for name, group in (*by_type.items(), *by_duration.items()):
            yield _accuracy(name, group)
        yield _accuracy("all", results, self._threshold)

    def _request(self, question: Question) -> dict[str, Any]:
        content: list[dict[str, Any]] = []
        if question.video:
            content.append({"type": "video_url", "video_url": {"url": data_url(question.video)}})
        if question.audio:
            clip = {"data": base64_of(question.audio), "format": "wav"}
            content.append({"type": "input_audio", "input_audio": clip})
        subject = SUBJECTS.get(self._media, "video and its sound")
        choices = "\n".join(f"{letter}. {text}" for letter, text in question.choices.items())
        prompt = PROMPT.format(subject=subject, question=question.text, choices=choices)
        content.append({"type": "text", "text": prompt})
        system = [{"role": "system", "content": self._system}] if self._system else []
        request: dict[str, Any] = {
            "messages": [*system, {"role": "user", "content": content}],
            "modalities": ["text"],  # or else vLLM-Omni speaks each answer
            "temperature": 0,
            "max_tokens": self._max_tokens,
        }
        if self._media is Media.AUDIO_IN_VIDEO:
            request["mm_processor_kwargs"] = {"use_audio_in_video": True}
        return request


def _result(
    question: Question, reply: str, letter: str | None, failure: Failure | None = None
) -> AnswerResult:
    return AnswerResult(
        id=question.id,
        failure=failure,
        type=question.type,
        duration=question.duration,
        question=question.text,
        answer=question.answer,
        reply=reply,
        letter=letter,
        correct=letter == question.answer,
    )


def _accuracy(
    name: str, group: Sequence[AnswerResult], threshold: float | None = None
) -> GroupScore:
    return GroupScore(
        name, AccuracyMetric.ACCURACY, fmean(it.correct for it in group), len(group), threshold
    )
