"""What a call has said so far, as context for the transcription of its next turn."""

from omni_ray.messages import TranscribeOptions


class SpeechContext:
    """The call's language so far."""

    def __init__(self) -> None:
        self.language: str | None = None

    def options(self, wanted: TranscribeOptions) -> TranscribeOptions:
        """The client's options, with what the call adds to them."""
        return wanted
