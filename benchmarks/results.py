"""The rows of `make bench`, as a table and as a plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.figure import Figure

HEAD = f"| Measure | omni-ray | Against | Result | Target | Met |\n{'|---' * 6}|"


@dataclass(frozen=True)
class Result:
    """One row of the comparison, with its target."""

    measure: str
    form: str
    ours: float
    against: str
    theirs: float
    bound: float
    test: Literal["at least", "at most", "points"]  # how ours stands to theirs

    @property
    def score(self) -> float:
        return self.ours - self.theirs if self.test == "points" else self.ours / self.theirs

    @property
    def met(self) -> bool:
        return self.score >= self.bound if self.test == "at least" else self.score <= self.bound

    def line(self) -> str:
        score, target = f"{self.score:.2f}×", f"{self.test} {self.bound:g}×"
        if self.test == "points":
            score, target = f"{self.score * 100:+.1f} points", f"at most {self.bound * 100:+g}"
        theirs = f"{self.form.format(self.theirs)} ({self.against})"
        if not self.against:
            theirs, score, target = "", "", "none"
        cells = self.measure, self.form.format(self.ours), theirs, score, target
        return f"| {' | '.join(cells)} | {'yes' if self.met else 'no'} |"


def table(results: Sequence[Result]) -> str:
    return "\n".join([HEAD, *(result.line() for result in results), ""])


def plot(results: Sequence[Result]) -> Figure:
    """A pair of bars for each row that is a ratio."""
    shown = [result for result in results if result.test != "points"]
    rows = (len(shown) + 1) // 2
    figure = Figure((10, 0.4 + 1.05 * rows), layout="constrained")
    for number, result in enumerate(shown, 1):
        bars = {"omni-ray": result.ours, result.against: result.theirs}
        axes = figure.add_subplot(rows, 2, number)
        drawn = axes.barh(list(bars), list(bars.values()), color=["C0", "0.7"])
        axes.bar_label(drawn, fmt=result.form, padding=3)
        better = "more" if result.test == "at least" else "less"
        axes.set_title(f"{result.measure} ({better} is better)", fontsize=10)
        axes.set(xticks=[], xlim=(0, 1.45 * max(bars.values())))
        axes.invert_yaxis()
    return figure
