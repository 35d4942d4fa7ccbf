"""Times a pause in a turn, whose end depends on a verdict that a model has yet to give."""

from dataclasses import dataclass

from omni_ray.api.realtime.input.turns import milliseconds
from omni_ray.media.vad import SAMPLE_RATE

JITTER_SECONDS = 0.5  # by which a live client's audio may come early or late


@dataclass(frozen=True)
class Wait:
    """A wait for a model's verdict on the audio up to `position`."""

    position: int
    since: float
    deadline: float

    def is_outrun(self, position: int, now: float) -> bool:
        """Whether the client sends faster than real time. Its audio must then wait as well."""
        return (position - self.position) / SAMPLE_RATE > now - self.since + JITTER_SECONDS


class Pause:
    """A silence from sample `start` on. If the client stops sending, the clock times the rest."""

    def __init__(self, start: int, wait: Wait) -> None:
        self.start = start
        self.wait = wait
        self.holds_input = False
        self.wake_at: float | None = None
        self._position, self._read_at = wait.position, wait.since

    def has_lasted(self, needed_ms: int | None, position: int, now: float) -> bool:
        """Whether the silence is `needed_ms` long. None means that the verdict is pending."""
        if position > self._position or self.holds_input:
            self._position, self._read_at = position, now
        self.holds_input = needed_ms is None and self.wait.is_outrun(position, now)
        if needed_ms is None:
            self.wake_at = self.wait.deadline
            return now >= self.wake_at
        missing_ms = needed_ms - milliseconds(position - self.start)
        self.wake_at = self._read_at + missing_ms / 1000 + JITTER_SECONDS
        return missing_ms <= 0 or now >= self.wake_at
