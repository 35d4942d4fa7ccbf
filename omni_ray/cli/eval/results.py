"""What every set yields: a result for each sample, and scores over them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Generic, TypeVar

from omni_ray.errors import OmniError


class FailureKind(StrEnum):
    REQUEST = "request"  # the server gave an error, or no answer
    AUDIO = "audio"  # a file cannot be read, or the server's speech is damaged or silent
    PARSE = "parse"  # the reply has no transcript, or no letter
    JUDGE = "judge"  # the server's speech could not be transcribed


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    message: str


class SampleFailed(OmniError):
    """Ends one sample. Any other `OmniError` counts as a failed request."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(kind, message)


@dataclass(frozen=True, kw_only=True)
class Result(ABC):
    """One sample's outcome. One that failed scores as wholly wrong."""

    id: str
    failure: Failure | None = None

    @property
    @abstractmethod
    def loss(self) -> float:
        """Ranks the worst samples. It is 0 for one that is right."""

    @abstractmethod
    def describe(self) -> str:
        """What was expected and what came, for the summary."""


class AccuracyMetric(StrEnum):
    WER = "WER"
    CER = "CER"
    SIMILARITY = "similarity"
    ACCURACY = "accuracy"

    def shown(self, value: float) -> str:
        return f"{value:.3f}" if self is AccuracyMetric.SIMILARITY else f"{value:.2%}"


@dataclass(frozen=True)
class GroupScore:
    group: str
    metric: AccuracyMetric
    value: float
    samples: int
    threshold: float | None = None

    @property
    def misses_threshold(self) -> bool:
        if self.threshold is None:
            return False
        if self.metric in (AccuracyMetric.WER, AccuracyMetric.CER):
            return not self.value <= self.threshold
        return not self.value >= self.threshold  # written so, a NaN misses too


Sample = TypeVar("Sample")
R = TypeVar("R", bound=Result)


class Evaluation(ABC, Generic[Sample, R]):
    """How one set's samples are sent to a server, and scored."""

    settings: Mapping[str, str | None]  # what was chosen beyond the flags, such as the model

    @abstractmethod
    def run(self, sample: Sample) -> R:
        """Called from several threads, and again for a sample that the server had no room for."""

    @abstractmethod
    def failed(self, sample: Sample, failure: Failure) -> R:
        """The result of a sample whose `run` raised."""

    @abstractmethod
    def scores(self, results: Sequence[R]) -> Iterable[GroupScore]:
        """The scores of one or more results."""


def grouped(results: Iterable[R], name_of: Callable[[R], str]) -> dict[str, list[R]]:
    """The results by group, in the order of the names."""
    groups = defaultdict[str, list[R]](list)
    for result in results:
        groups[name_of(result)].append(result)
    return dict(sorted(groups.items()))
