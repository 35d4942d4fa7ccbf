"""Prints each result as it comes, and keeps all of them in one JSON file."""

import json
import traceback
from pathlib import Path
from typing import Any

FRAMES = 10


class Report:
    """One family's results. The file is rewritten after each, so a killed run leaves its own."""

    def __init__(self, family: str, output: Path) -> None:
        self._family, self._output = family, output
        self._rows: list[dict[str, Any]] = []
        self.failed = False

    def add(self, part: str, ok: bool = True, /, **values: Any) -> None:
        self.failed |= not ok
        self._rows.append({"part": part, "ok": ok, **values})
        shown = " ".join(f"{name}={_short(value)}" for name, value in values.items())
        print(f"{self._family} {part}{'' if ok else ' FAILED'}: {shown}", flush=True)
        others = json.loads(self._output.read_text()) if self._output.exists() else {}
        self._output.parent.mkdir(parents=True, exist_ok=True)
        self._output.write_text(json.dumps(others | {self._family: self._rows}, indent=1))


def brief(error: BaseException) -> str:
    """An error's root cause, and a line for each of its last frames."""
    while not isinstance(error, TimeoutError) and (
        cause := error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__
    ):
        error = cause
    frames = traceback.extract_tb(error.__traceback__)[-FRAMES:]
    lines = [f"{'/'.join(Path(f.filename).parts[-2:])}:{f.lineno}: {f.line}" for f in frames]
    return "\n    ".join([f"{type(error).__name__}: {error}"[:600], *lines])


def _short(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}:{_short(part)}" for name, part in value.items()) or "none"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
