"""`idle_timeout_ms`: notices a caller who stays silent after an answer."""

from omni_ray.api.realtime.conversation.items import Item
from omni_ray.api.realtime.input.turns import samples
from omni_ray.api.realtime.state import SessionState


class IdleTimer:
    """Counts silence on the clock and in the audio, since a muted client may send none."""

    def __init__(self, state: SessionState) -> None:
        self.start = 0  # the sample at which the silence began
        self.wake_at: float | None = None
        self._state = state
        self._since: float | None = None
        self._last_item: Item | None = None
        self._expired_at = -1  # a sample

    def has_expired(self, quiet_from: float | None, position: int) -> bool:
        """`quiet_from` is when the last answer ends, or None while either side has the floor."""
        state, now = self._state, self._state.clock()
        detection = state.settings.input.turn_detection
        timeout_ms = detection.idle_timeout_ms if detection else None
        last_item = state.history.items[-1] if state.history.items else None
        awaits_tool = last_item and last_item.role == "function_call"
        # Without new audio it expires only once, so that an abandoned session still ends.
        if not timeout_ms or quiet_from is None or awaits_tool or position == self._expired_at:
            self._since = self.wake_at = None
            return False
        if self._since is None or last_item is not self._last_item or now < quiet_from:
            self._since, self.start, self._last_item = max(now, quiet_from), position, last_item
        self.wake_at = self._since + timeout_ms / 1000
        if now < self.wake_at and position - self.start < samples(timeout_ms):
            return False
        self._since = self.wake_at = None
        self._expired_at = position
        return True
