"""Shows a run's progress and time left on stderr, and names the files that fail."""

import sys
import threading
import time
from typing import Self

from tqdm import tqdm

BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
LINE_SECONDS = 10  # between lines, where stderr is no terminal


class Progress:
    """Counts files. The time left follows their `work`, such as seconds of audio."""

    def __init__(self, files: int, work: float) -> None:
        self.done = self.failed = 0
        self._files, self._work, self._work_done = files, work, 0.0
        self._started = time.monotonic()
        self._closed = threading.Event()
        self._bar = tqdm(total=work or 1, bar_format=BAR, leave=False, smoothing=0, disable=None)
        self._ticker = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> Self:
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._ticker.join()
        self._bar.close()

    def succeed(self, work: float) -> None:
        self.done += 1
        self._work_done += work
        self._bar.update(work)

    def fail(self, name: str, reason: object, work: float) -> None:
        self.failed += 1
        self._work -= work  # a failure is quick, and would flatter the time left
        self._bar.total = max(self._work, self._work_done) or 1
        note(f"{name}: {reason}")

    def summary(self, skipped: int) -> str:
        counts = [f"{self.done} done in {tqdm.format_interval(time.monotonic() - self._started)}"]
        counts += [f"{skipped} done before"] if skipped else []
        counts += [f"{self.failed} failed"] if self.failed else []
        counts += [f"{left} left"] if (left := self._files - self.done - self.failed) else []
        return ", ".join(counts)

    def _tick(self) -> None:
        if self._bar.disable:
            while not self._closed.wait(LINE_SECONDS):
                note(self._line())
            return
        while not self._closed.wait(0.25):
            self._bar.set_description_str(f"{self.done + self.failed}/{self._files} files")

    def _line(self) -> str:
        line = f"{self.done + self.failed}/{self._files} files"
        if not self._work_done:
            return line
        share = min(self._work_done / self._work, 1)
        left = (time.monotonic() - self._started) * (1 - share) / share
        return f"{line}, {share:.0%}, {tqdm.format_interval(left)} left"


def note(line: str) -> None:
    """Print one line above the bar. A file's name may hold newlines or a terminal's escapes."""
    escaped = (c if c.isprintable() else c.encode("unicode_escape").decode() for c in line)
    tqdm.write("".join(escaped), file=sys.stderr)
