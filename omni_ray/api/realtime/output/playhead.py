"""Estimates the client's playback position, so that barge-in can truncate a reply there."""

from collections.abc import Callable

from omni_ray.api.realtime.conversation.items import OutputAudioPart


class Playhead:
    """Assumes a player that plays audio in the order sent, as soon as it can."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._ends: dict[OutputAudioPart, float] = {}

    def add(self, part: OutputAudioPart, seconds: float) -> None:
        now = self._clock()
        self._ends = {other: end for other, end in self._ends.items() if end > now}
        self._ends[part] = max(self._ends.values(), default=now) + seconds
        part.seconds += seconds

    def stop(self, part: OutputAudioPart | None = None) -> None:
        """Truncate one reply, or all, to what has played."""
        now = self._clock()
        for playing in [other for other in self._ends if part in (None, other)]:
            if (unplayed := self._ends.pop(playing) - now) > 0:
                playing.cut(max(playing.seconds - unplayed, 0))
