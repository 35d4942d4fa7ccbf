"""`semantic_vad`: how long a pause must last to end the turn, given what was said before it."""

from omni_ray.api.realtime.conversation.items import InputAudioPart
from omni_ray.api.realtime.jobs import AnyJob
from omni_ray.api.realtime.state import SessionState
from omni_ray.api.schemas.session import TurnDetection

LONGEST_MS = {"low": 8000, "high": 2000}
DANGLING = {"a", "an", "the", "and", "but", "or", "um", "uh", "my"}


def longest_silence_ms(detection: TurnDetection) -> int:
    """The silence that ends a turn whatever was said."""
    return LONGEST_MS.get(detection.eagerness or "auto", 4000)


class EndOfTurn:
    """Weighs one pause. `draft` is the turn so far, whose transcription the session runs."""

    def __init__(self, state: SessionState, draft: InputAudioPart) -> None:
        self._draft = draft

    @property
    def jobs(self) -> list[AnyJob]:
        """What it needs run, besides the draft's transcription."""
        return []

    def silence_ms(self, detection: TurnDetection) -> int | None:
        """How long this pause must last to end the turn, or None while evidence is pending."""
        if self._draft.pending:
            return None
        text = self._draft.current_text
        if not text:
            return detection.silence_duration_ms
        if text.split()[-1].strip(".,?!").lower() in DANGLING:
            return longest_silence_ms(detection)
        if text.endswith(tuple(".?!。？！")) and not text.endswith(".."):
            return detection.silence_duration_ms
        return longest_silence_ms(detection) // 2
