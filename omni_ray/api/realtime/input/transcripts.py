"""Transcribes committed audio, and sends the transcripts in the order spoken."""

from collections import deque
from itertools import islice
from typing import Any

from omni_ray.api.context import error_body
from omni_ray.api.outputs.timeline import timeline
from omni_ray.api.realtime.conversation.items import InputAudioPart, Item
from omni_ray.api.realtime.jobs import TranscriptionJob
from omni_ray.api.realtime.state import SessionState

MAX_CONCURRENT = 4


class TranscriptQueue:
    """The parts that await a transcript. The first few run, and only the first sends events."""

    def __init__(self, state: SessionState) -> None:
        self._state = state
        self._queue: deque[tuple[Item, InputAudioPart]] = deque()
        self._sent_characters = 0  # of the first part's transcript

    @property
    def jobs(self) -> list[TranscriptionJob]:
        running = islice(self._queue, MAX_CONCURRENT)
        return [part.transcription for _, part in running if part.transcription]

    @property
    def full(self) -> bool:
        return len(self._queue) > MAX_CONCURRENT

    def add(self, item: Item) -> None:
        self._queue += [(item, part) for part in item.audio_parts if part.transcription]

    def remove(self, item: Item) -> None:
        if self._queue and self._queue[0][0] is item:
            self._sent_characters = 0
        self._queue = deque(entry for entry in self._queue if entry[0] is not item)

    def advance(self) -> None:
        while self._queue:
            item, part = self._queue[0]
            job, text = part.transcription, part.current_text
            assert job
            if delta := text[self._sent_characters :]:
                self._send(item, part, "delta", delta=delta)
            self._sent_characters = len(text)
            if not job.done:
                return
            self._queue.popleft()
            self._sent_characters = 0
            part.text, part.error, part.transcription = text, job.error, None
            if job.error:
                self._send(item, part, "failed", **error_body(job.error))
            else:
                usage = {"type": "duration", "seconds": round(part.seconds, 3)}
                started_at = min((span.start for span in job.spans), default=0)
                spans = timeline(job.spans, started_at, self._state.clock())
                self._send(item, part, "completed", transcript=text, usage=usage, timeline=spans)

    def _send(self, item: Item, part: InputAudioPart, step: str, **fields: Any) -> None:
        wanted = self._state.settings.input.transcription or self._state.settings.transcription_only
        if wanted and item in self._state.history.items:
            kind = f"conversation.item.input_audio_transcription.{step}"
            index = item.parts.index(part)
            self._state.outbox.send(kind, item_id=item.id, content_index=index, **fields)
