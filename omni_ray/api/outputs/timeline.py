"""Reports the timing of a request's stage calls to its client."""

from collections.abc import Iterable
from typing import Any

from omni_ray.pipeline import Span


def timeline(spans: Iterable[Span], origin: float, now: float) -> list[dict[str, Any]]:
    """Each call's times, in milliseconds from `origin`. A call that is still open ends `now`."""

    def since(moment: float | None) -> int | None:
        return None if moment is None else round((moment - origin) * 1000)

    return [
        {
            "stage": span.stage,
            "task": span.task,
            "start_ms": since(span.start),
            "first_ms": since(span.first),
            "end_ms": since(now if span.end is None else span.end),
        }
        for span in sorted(spans, key=lambda span: span.start)
    ]


def server_timing(entries: Iterable[dict[str, Any]]) -> str:
    """A `Server-Timing` header. `start` and `first` are our own parameters."""
    return ", ".join(
        f"{e['stage']};desc={e['task']};dur={e['end_ms'] - e['start_ms']};start={e['start_ms']}"
        + ("" if e["first_ms"] is None else f";first={e['first_ms']}")
        for e in entries
    )
