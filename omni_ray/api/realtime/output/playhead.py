"""Estimates the client's playback position, so that barge-in can truncate a reply there."""

from collections.abc import Callable

from omni_ray.api.realtime.conversation.items import OutputAudioPart


class Playhead:
    """Assumes a player that plays audio in the order sent, as soon as it can."""

    def __init__(
        self, clock: Callable[[], float], on_stopped: Callable[[], None] = lambda: None
    ) -> None:
        self._clock = clock
        self._on_stopped = on_stopped  # the player has dropped all that it had
        self._ends: dict[OutputAudioPart, float] = {}

    @property
    def ends_at(self) -> float:
        """When the player runs out of audio. That may be in the past."""
        return max(self._ends.values(), default=0)

    def unplayed(self, part: OutputAudioPart) -> float:
        """The seconds until all of this part that was sent has played."""
        return max(self._ends.get(part, 0) - self._clock(), 0)

    def add(self, part: OutputAudioPart, seconds: float) -> float:
        """Queue so much more of a part, and return when that begins to play."""
        now = self._clock()
        self._ends = {other: end for other, end in self._ends.items() if end > now}
        starts_at = max(self.ends_at, now)
        self._ends[part] = starts_at + seconds
        part.seconds += seconds
        return starts_at

    def stop(self, part: OutputAudioPart | None = None) -> None:
        """Truncate one reply, or all, to what has played."""
        now = self._clock()
        for playing in [other for other in self._ends if part in (None, other)]:
            if (unplayed := self._ends.pop(playing) - now) > 0:
                playing.cut(max(playing.seconds - unplayed, 0))
                if self.ends_at <= now:
                    self._on_stopped()
