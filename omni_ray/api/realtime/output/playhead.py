"""Where the client's player probably is. It plays audio in the order sent, as soon as it can."""

from collections.abc import Callable

from omni_ray.api.realtime.conversation.items import Speech


class Playhead:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._ends: dict[Speech, float] = {}

    def add(self, speech: Speech, seconds: float) -> None:
        now = self._clock()
        self._ends = {other: end for other, end in self._ends.items() if end > now}
        self._ends[speech] = max(self._ends.values(), default=now) + seconds
        speech.seconds += seconds

    def stop(self, speech: Speech | None = None) -> None:
        """Cuts one reply, or all, at what has been heard of it."""
        now = self._clock()
        for playing in [other for other in self._ends if speech in (None, other)]:
            if (unheard := self._ends.pop(playing) - now) > 0:
                playing.cut(max(playing.seconds - unheard, 0))
