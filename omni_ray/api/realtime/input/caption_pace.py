"""When the next caption is due: about once a second, less often under load, and only if live."""

from omni_ray.media.vad import SAMPLE_RATE

INTERVAL_SECONDS, LONGEST_INTERVAL_SECONDS = 0.85, 10
# The share of the time that one session's passes may take, and that share while any request of
# this gateway waits for its first output. A pass's time includes its wait in the stages' queues,
# so it also shows the load from other gateways. A GPU with room to spare meets both shares.
SHARE, YIELDING_SHARE = 0.5, 0.1
FIRST_PASS_SECONDS = 0.25  # assumed, until one has been timed
# Audio that comes faster than this, beyond a burst, is a file. Its transcript will come sooner.
FASTEST_SPEED, BURST_SECONDS = 1.5, 0.3
LEAST_NEW_SECONDS = 0.2


class CaptionPace:
    """Times are on the session's clock, and positions are the input buffer's."""

    def __init__(self) -> None:
        self._since = 0.0
        self._position = 0
        self._pass_seconds = FIRST_PASS_SECONDS

    def restart(self, now: float, position: int) -> None:
        """Begin an interval, with a turn or with a pass."""
        self._since, self._position = now, position

    def on_pass_done(self, now: float) -> None:
        self._pass_seconds = now - self._since

    def is_due(self, now: float, position: int, others_wait: bool) -> bool:
        elapsed, new_audio = now - self._since, (position - self._position) / SAMPLE_RATE
        if elapsed < INTERVAL_SECONDS or new_audio < LEAST_NEW_SECONDS:
            return False
        if new_audio > FASTEST_SPEED * elapsed + BURST_SECONDS:
            self.restart(now, position)
            return False
        share = YIELDING_SHARE if others_wait else SHARE
        return elapsed >= min(self._pass_seconds / share, LONGEST_INTERVAL_SECONDS)
