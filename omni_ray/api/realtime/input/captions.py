"""Live captions: sends a turn's stable words while the caller still speaks."""

from omni_ray.api.realtime.conversation.items import InputAudioPart, Item
from omni_ray.api.realtime.input.buffer import InputAudioBuffer
from omni_ray.api.realtime.input.transcripts import TranscriptQueue
from omni_ray.api.realtime.jobs import AnyJob
from omni_ray.api.realtime.state import SessionState


class Captioner:
    def __init__(
        self, state: SessionState, buffer: InputAudioBuffer, transcripts: TranscriptQueue
    ) -> None:
        self._state = state
        self._buffer = buffer
        self._transcripts = transcripts

    @property
    def jobs(self) -> list[AnyJob]:
        return []

    def advance(self, item_id: str | None, draft: InputAudioPart | None) -> None:
        """Caption the buffer, which will be committed as `item_id`."""

    def on_commit(self, item: Item) -> None:
        """Tell the transcript queue where the item's captions stopped."""
