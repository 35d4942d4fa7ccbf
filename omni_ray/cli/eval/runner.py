"""Runs a set's samples, several at once, and keeps their results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Generic

from omni_ray.cli.eval.results import (
    Evaluation,
    Failure,
    FailureKind,
    GroupScore,
    R,
    Sample,
    SampleFailed,
)
from omni_ray.cli.workers import run_jobs

MOST_FAILURES_IN_A_ROW = 10  # of requests or of the judge; then the server is down, or unfit


class Run(Generic[Sample, R]):
    """A run so far. It can be reported at any time, such as after Ctrl-C."""

    def __init__(self, evaluation: Evaluation[Sample, R], samples: Sequence[Sample]) -> None:
        self._evaluation, self.samples = evaluation, samples
        # Both are by the sample's number.
        self._results: dict[int, R] = {}
        self._attempts = [0] * len(samples)

    def execute(self, concurrency: int, max_failures: int) -> Iterator[R]:
        """Yields each result as it comes. It stops early if nothing gets through."""
        streak, longest_streak = 0, max(MOST_FAILURES_IN_A_ROW, max_failures + 1)
        with closing(run_jobs(range(len(self.samples)), self._attempt, concurrency)) as outcomes:
            for outcome in outcomes:
                sample = self.samples[outcome.job]
                result = outcome.result or self._evaluation.failed(sample, _failure(outcome.error))
                self._results[outcome.job] = result
                yield result
                kind = result.failure and result.failure.kind
                streak = streak + 1 if kind in (FailureKind.REQUEST, FailureKind.JUDGE) else 0
                if streak == longest_streak:
                    return

    @property
    def results(self) -> list[R]:
        """In the set's order."""
        return [self._results[number] for number in sorted(self._results)]

    @property
    def is_complete(self) -> bool:
        return len(self._results) == len(self.samples)

    @property
    def retries(self) -> int:
        return sum(attempts - 1 for attempts in self._attempts if attempts)

    @property
    def failures(self) -> dict[FailureKind, int]:
        counts = Counter(it.failure.kind for it in self._results.values() if it.failure)
        return {kind: counts[kind] for kind in FailureKind}

    def scores(self) -> list[GroupScore]:
        return list(self._evaluation.scores(self.results)) if self._results else []

    def _attempt(self, number: int) -> R:
        self._attempts[number] += 1
        return self._evaluation.run(self.samples[number])


def _failure(error: Exception | None) -> Failure:
    if isinstance(error, SampleFailed):
        return error.failure
    # The client raises no OSError, so one is from a sample's files.
    kind = FailureKind.AUDIO if isinstance(error, OSError) else FailureKind.REQUEST
    return Failure(kind, str(error))
