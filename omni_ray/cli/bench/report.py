"""The benchmark's rows as a table, JSON and a plot."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from omni_ray.cli.bench.callers.scores import Score, totals
from omni_ray.cli.bench.callers.trial import Verdict
from omni_ray.cli.bench.load import Row

HEAD = (
    "| Task | Clients | First p50 | First p95 | Real-time factor | Throughput | Gaps | WER "
    f"| To silence p50 | To silence p95 | Failed |\n{'|---' * 11}|"
)
CALLERS_HEAD = f"| Caller | Passed | Otherwise | Delay p50 (p95) |\n{'|---' * 4}|"


def line(row: Row) -> str:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    cells = [
        *(row.task, str(row.clients)),
        *(shown(first, "{:.3f} s") for first in (row.first_p50, row.first_p95)),
        shown(row.real_time_factor, "{:.3f}"),
        f"{row.throughput:.1f} {row.unit}",
        *(shown(row.gaps, "{:.0%}"), shown(row.wer, "{:.1%}")),
        *(shown(wait, "{:.3f} s") for wait in (row.silence_p50, row.silence_p95)),
        f"{sum(row.errors.values())} of {row.requests}",
    ]
    return f"| {' | '.join(cells)} |"


def table(rows: Sequence[Row]) -> str:
    return "\n".join([HEAD, *map(line, rows)])


def callers_table(scores: Sequence[Score]) -> str:
    """A row for each behaviour, and then the totals."""
    lines = [CALLERS_HEAD]
    for score in scores:
        passed = f"{score.verdicts.get(Verdict.PASSED, 0)} of {score.scored}"
        others = (f"{n} {_words(v)}" for v, n in score.verdicts.items() if v is not Verdict.PASSED)
        delays = (f"{_words(d)} {p.p50:.2f} ({p.p95:.2f}) s" for d, p in score.delays.items())
        lines.append(
            f"| {score.behaviour} | {passed} | {', '.join(others)} | {', '.join(delays)} |"
        )
    rates = vars(totals(scores)).items()
    sums = [f"- {_words(name).capitalize()}: {r.count} of {r.of}" for name, r in rates if r.of]
    return "\n".join([*lines, "", *sums]).rstrip()


def _words(name: str) -> str:
    return name.replace("_", " ")


def write(
    folder: Path, rows: Sequence[Row], settings: Mapping[str, Any], scores: Sequence[Score] = ()
) -> None:
    tables, results = [table(rows)], {"settings": settings, "rows": [*map(asdict, rows)]}
    if scores:
        tables.append(callers_table(scores))
        results |= {"callers": [*map(asdict, scores)], "totals": asdict(totals(scores))}
    (folder / "results.md").write_text("\n\n".join(tables) + "\n")
    (folder / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    _plot(rows).savefig(folder / "results.png", dpi=100)


def _plot(rows: Sequence[Row]) -> Figure:
    tasks = list(dict.fromkeys(row.task for row in rows))
    figure = Figure((1 + 3 * len(tasks), 5.5), layout="constrained")
    columns = figure.subplots(2, len(tasks), squeeze=False, sharex="col").T
    for task, (waits, rates) in zip(tasks, columns, strict=True):
        own = sorted((row for row in rows if row.task == task), key=lambda row: row.clients)
        clients = [row.clients for row in own]
        waits.plot(clients, [row.first_p50 for row in own], "o-", label="p50")
        waits.plot(clients, [row.first_p95 for row in own], "o--", label="p95")
        rates.plot(clients, [row.throughput for row in own], "o-", color="C2")
        waits.set(title=task, ylabel="first output, s")
        waits.set_ylim(0, 1.1 * max(row.first_p95 or 0 for row in own) or 1)
        rates.set(xlabel="clients", xticks=clients, ylabel=own[0].unit)
        rates.set_ylim(0, 1.1 * max(row.throughput for row in own) or 1)
        waits.legend()
    return figure
