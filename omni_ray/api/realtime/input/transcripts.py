"""Transcribes the user's audio, and tells the client, in the order that it was said."""

from collections import deque
from itertools import islice
from typing import Any

from omni_ray.api.context import error_body
from omni_ray.api.outputs.timeline import timeline
from omni_ray.api.realtime.conversation.items import Item, Utterance
from omni_ray.api.realtime.jobs import Run
from omni_ray.api.realtime.state import SessionState

AT_ONCE = 4


class Transcripts:
    def __init__(self, shared: SessionState) -> None:
        self._shared = shared
        self._waiting: deque[tuple[Item, Utterance]] = deque()
        self._told = 0  # characters of the first

    @property
    def runs(self) -> list[Run]:
        return [part.audio_input for _, part in islice(self._waiting, AT_ONCE) if part.audio_input]

    @property
    def busy(self) -> bool:
        return len(self._waiting) > AT_ONCE

    def add(self, item: Item) -> None:
        self._waiting += [(item, part) for part in item.utterances if part.audio_input]

    def deleted(self, item: Item) -> None:
        if self._waiting and self._waiting[0][0] is item:
            self._told = 0
        self._waiting = deque(entry for entry in self._waiting if entry[0] is not item)

    def advance(self) -> None:
        while self._waiting:
            item, part = self._waiting[0]
            run, words = part.audio_input, part.words
            assert run
            if words[self._told :]:
                self._tell(item, part, "delta", delta=words[self._told :])
            self._told = len(words)
            if not run.ended:
                return
            self._waiting.popleft()
            self._told = 0
            part.text, part.error, part.audio_input = words, run.error, None
            if run.error:
                self._tell(item, part, "failed", **error_body(run.error))
            else:
                usage = {"type": "duration", "seconds": round(part.seconds, 3)}
                began = min((span.start for span in run.spans), default=0)
                spans = timeline(run.spans, began, self._shared.clock())
                self._tell(item, part, "completed", transcript=words, usage=usage, timeline=spans)

    def _tell(self, item: Item, part: Utterance, step: str, **fields: Any) -> None:
        shared = self._shared
        wanted = shared.settings.input.transcription or not shared.settings.converses
        if wanted and item in shared.history.items:
            shared.outbox.send(
                f"conversation.item.input_audio_transcription.{step}",
                item_id=item.id,
                content_index=item.parts.index(part),
                **fields,
            )
