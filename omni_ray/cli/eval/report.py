"""A run as a verdict, a summary to print, and JSON with every sample."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from omni_ray.archive.files import write_atomically
from omni_ray.cli.eval.results import GroupScore
from omni_ray.cli.eval.runner import Run

SHOWN = 3  # of the worst samples, and of the failures' messages


class ExitStatus(IntEnum):
    """1 is for a run that could not start, and 2 for wrong flags, as in every subcommand."""

    PASSED = 0
    MISSED_THRESHOLD = 3
    TOO_MANY_FAILURES = 4
    INCOMPLETE = 130


@dataclass(frozen=True)
class Report:
    run: Run[Any, Any]
    settings: Mapping[str, Any]
    max_failures: int

    def verdict(self) -> tuple[ExitStatus, str]:
        """The exit status, and its reason. Failures come first, since they spoil the scores."""
        run, failed = self.run, sum(self.run.failures.values())
        stop = f"stopped after {len(run.results)} of {len(run.samples)} samples"
        if failed > self.max_failures:
            reason = f"{failed} of the samples failed, and --max-failures is {self.max_failures}"
            return ExitStatus.TOO_MANY_FAILURES, reason if run.is_complete else f"{stop}: {reason}"
        if not run.is_complete:
            return ExitStatus.INCOMPLETE, stop
        if misses := [_miss(score) for score in run.scores() if score.misses_threshold]:
            return ExitStatus.MISSED_THRESHOLD, "; ".join(misses)
        return ExitStatus.PASSED, ""

    def save(self, path: Path) -> None:
        status, reason = self.verdict()
        document = {
            "status": status.name.lower(),
            "reason": reason,
            "settings": self.settings,
            "planned": len(self.run.samples),
            "finished": len(self.run.results),
            "failures": self.run.failures,
            "retries": self.run.retries,
            "scores": [*map(asdict, self.run.scores())],
            "samples": [*map(asdict, self.run.results)],
        }
        text = json.dumps(document, indent=2, ensure_ascii=False, default=str) + "\n"
        # A path that is not UTF-8 has lone surrogates, which this turns into JSON's own escapes.
        write_atomically(path, [text.encode(errors="backslashreplace")])

    def summary(self) -> str:
        sections = (self._worst(), self._scores(), self._failures())
        return "\n\n".join(text for lines in sections if (text := "\n".join(lines)))

    def _worst(self) -> Iterator[str]:
        wrong = [result for result in self.run.results if result.loss and not result.failure]
        if wrong:
            yield "Worst samples:"
        for result in sorted(wrong, key=lambda result: -result.loss)[:SHOWN]:
            yield f"{result.id}: {result.describe()}"

    def _scores(self) -> Iterator[str]:
        rows = [("Group", "Samples", "Score")]
        for score in self.run.scores():
            value = f"{score.metric} {score.metric.shown(score.value)}"
            if score.threshold is not None:
                word = "misses" if score.misses_threshold else "meets"
                value += f", {word} {score.metric.shown(score.threshold)}"
            rows.append((score.group, str(score.samples), value))
        width = max(len(group) for group, _, _ in rows)
        for group, samples, value in rows if self.run.results else ():
            yield f"{group:{width}}  {samples:>7}  {value}"

    def _failures(self) -> Iterator[str]:
        counts = ", ".join(f"{count} {kind}" for kind, count in self.run.failures.items())
        yield f"Failures: {counts}. Retries: {self.run.retries}."
        failures = Counter(result.failure for result in self.run.results if result.failure)
        for failure, count in failures.most_common(SHOWN):
            first = next(result.id for result in self.run.results if result.failure == failure)
            samples = f"{first} and {count - 1} more" if count > 1 else first
            yield f"  {samples} ({failure.kind}): {failure.message}"


def _miss(score: GroupScore) -> str:
    value, threshold = (score.metric.shown(it or 0) for it in (score.value, score.threshold))
    return f"the {score.metric} of '{score.group}' is {value}, and its threshold is {threshold}"
