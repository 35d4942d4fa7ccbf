"""Live's two transcripts: unbroken streams of fragments, each with its place on the timeline."""

from omni_ray.api.live.wire import LiveOutbox
from omni_ray.text.scripts import starts_unspaced


class LiveTranscript:
    """One speaker's. The fragments, joined as they are, have a space between utterances."""

    def __init__(self, outbox: LiveOutbox, event_type: str) -> None:
        self._outbox, self._event_type = outbox, event_type
        self._utterance: str | None = None
        self._characters = 0  # of that utterance
        self._end_ms = 0

    def add(self, utterance: str, delta: str, earliest_ms: int, end_ms: int) -> None:
        """Send the next words of the utterance with this id. Times never go back."""
        is_new = utterance != self._utterance
        if not (delta.strip() if is_new else delta):
            return
        self._characters = len(delta) + (0 if is_new else self._characters)
        if is_new:
            delta = delta.lstrip()
            delta = f" {delta}" if self._utterance and not starts_unspaced(delta) else delta
        start_ms = max(earliest_ms, self._end_ms)
        self._utterance, self._end_ms = utterance, max(end_ms, start_ms)
        self._outbox.send(self._event_type, delta=delta, start_ms=start_ms, end_ms=self._end_ms)

    def extend_to(self, utterance: str, text: str, earliest_ms: int, end_ms: int) -> None:
        """`add`, given all of the utterance so far."""
        sent = self._characters if utterance == self._utterance else 0
        self.add(utterance, text[sent:], earliest_ms, end_ms)
