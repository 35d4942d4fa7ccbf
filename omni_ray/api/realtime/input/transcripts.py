"""Transcribes committed audio, and sends the transcripts in the order spoken."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

from omni_ray.api.context import error_body
from omni_ray.api.outputs.timeline import timeline
from omni_ray.api.realtime.conversation.items import InputAudioPart, Item
from omni_ray.api.realtime.input.caption_log import CaptionLog
from omni_ray.api.realtime.jobs import TranscribeRequest, TranscriptionJob
from omni_ray.api.realtime.state import SessionState

MAX_CONCURRENT = 4
EVENT = "conversation.item.input_audio_transcription"


@dataclass(eq=False)
class _Entry:
    item: Item
    part: InputAudioPart
    is_turn: bool  # from the input buffer, and not from a client's item
    captions: CaptionLog = field(default_factory=CaptionLog)  # until a delta has gone on from them
    sent_characters: int = 0


class TranscriptQueue:
    """The parts that await a transcript. The first few run, and only the first sends events."""

    def __init__(self, state: SessionState) -> None:
        self._state = state
        self._queue: deque[_Entry] = deque()

    def __len__(self) -> int:
        return len(self._queue)

    @property
    def jobs(self) -> list[TranscriptionJob]:
        """A job that leaves this list never comes back, or it would be run a second time.

        So a turn's job never waits: it may have begun as a draft. `full` bounds their number.
        """
        return [
            entry.part.transcription
            for place, entry in enumerate(self._queue)
            if entry.part.transcription and (entry.is_turn or place < MAX_CONCURRENT)
        ]

    @property
    def full(self) -> bool:
        return len(self._queue) > MAX_CONCURRENT

    def add(self, item: Item) -> None:
        """Take an item from the client."""
        parts = (part for part in item.audio_parts if part.transcription)
        self._queue += [_Entry(item, part, is_turn=False) for part in parts]

    def add_turn(self, item: Item, captions: CaptionLog) -> None:
        """Take a committed turn, which has sent these captions."""
        (part,) = item.audio_parts
        self._queue.append(_Entry(item, part, is_turn=True, captions=captions))
        self._state.speech_context.add_audio(part.clip, self._state.clock())

    def remove(self, item: Item) -> None:
        self._queue = deque(entry for entry in self._queue if entry.item is not item)

    def advance(self) -> None:
        latest = self._state.history.items[-1:]
        answered = any(item.role == "assistant" and item.status == "completed" for item in latest)
        self._state.speech_context.advance(self._state.clock(), answered)
        while self._queue:
            entry = self._queue[0]
            job = entry.part.transcription
            assert job
            if corrected := self._in_call_language(entry, job):
                if job.done:
                    entry.part.transcription = TranscriptionJob(corrected)
                return
            self._send_delta(entry, job)
            if not job.done:
                return
            self._queue.popleft()
            self._finish(entry, job)

    def _in_call_language(self, entry: _Entry, job: TranscriptionJob) -> TranscribeRequest | None:
        """A new request, if the job began before earlier turns showed that it has misheard."""
        request = job.request
        assert isinstance(request, TranscribeRequest)
        window = next((window for window in job.chunks if window.language), None)
        if not (entry.is_turn and window) or request.options.language or entry.sent_characters:
            return None
        context = self._state.speech_context.for_turn(self._state.settings)
        context = replace(context, lead_in=request.context.lead_in)
        if context == request.context or context.accepts(window):
            return None
        return replace(request, context=context)

    def _send_delta(self, entry: _Entry, job: TranscriptionJob) -> None:
        text = entry.part.current_text
        delta = text[entry.sent_characters :]
        if entry.captions:
            if not (job.done or entry.captions.ends_within(job.chunks)):
                return
            delta = "".join(unit.text for unit in entry.captions.unsent(job.chunks))
            entry.captions = CaptionLog()
        entry.sent_characters = len(text)
        if delta:
            self._send(entry, "delta", delta=delta)

    def _finish(self, entry: _Entry, job: TranscriptionJob) -> None:
        part = entry.part
        part.text, part.error, part.transcription = part.current_text, job.error, None
        if job.error:
            self._send(entry, "failed", **error_body(job.error))
            return
        if entry.is_turn:
            self._state.speech_context.add_transcript(job.chunks)
        usage = {"type": "duration", "seconds": round(part.seconds, 3)}
        started_at = min((span.start for span in job.spans), default=0)
        spans = timeline(job.spans, started_at, self._state.clock())
        self._send(entry, "completed", transcript=part.text, usage=usage, timeline=spans)

    def _send(self, entry: _Entry, step: str, **fields: Any) -> None:
        state, item = self._state, entry.item
        wanted = state.settings.input.transcription or state.settings.transcription_only
        if wanted and item in state.history.items:
            index = item.parts.index(entry.part)
            state.outbox.send(f"{EVENT}.{step}", item_id=item.id, content_index=index, **fields)
