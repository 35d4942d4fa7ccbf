"""Puts a duplex model's chunks in order, as replies that each open, speak and end once."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from omni_ray.messages import AudioChunk, DuplexAudio, DuplexText, ReplyChunk, WordTime
from omni_ray.text.marks import spread


class ReplyEnd:
    """Ends a reply. A reply opens with its first text."""


ReplyOutput = ReplyChunk | AudioChunk | ReplyEnd


@dataclass
class _PendingReply:
    texts: deque[str] = field(default_factory=deque)
    audio: deque[DuplexAudio] = field(default_factory=deque)
    untimed: dict[int, str] = field(default_factory=dict)  # for each segment that has text
    opened: bool = False
    seconds: float = 0.0

    def add(self, chunk: DuplexText | DuplexAudio) -> None:
        if isinstance(chunk, DuplexAudio):
            self.audio.append(chunk)
        elif chunk.text:
            assert chunk.segment is not None
            self.texts.append(chunk.text)
            self.untimed[chunk.segment] = self.untimed.get(chunk.segment, "") + chunk.text

    def with_word_times(self, chunk: DuplexAudio, segment: int) -> AudioChunk:
        """Spread the words that have had no audio yet over this chunk."""
        due = [earlier for earlier in self.untimed if earlier <= segment]
        seconds = len(chunk.audio) / chunk.sample_rate
        marks = spread("".join(map(self.untimed.pop, due)), self.seconds, seconds)
        words = [WordTime(word=mark.word, start=mark.start, end=mark.end) for mark in marks]
        self.untimed = {segment: "", **self.untimed}
        self.seconds += seconds
        return replace(chunk, words=words)


@dataclass
class _TrackProgress:
    """How far the text, or the audio, has come."""

    offset: int = -1
    unit: int = -1
    finished_reply: int = -1  # no more will come for this reply, or any before it


class DuplexAssembler:
    """Merges text and audio, which come from different stages, so that either may be ahead."""

    def __init__(self, spoken: bool) -> None:
        self._spoken = spoken
        self._text, self._audio = _TrackProgress(), _TrackProgress()
        self._replies: dict[int, _PendingReply] = {}
        self._awaiting_audio: deque[int] = deque()  # units
        self._closed_reply = -1  # replies up to this one have ended, or were cancelled
        self._cancelled_units = 0  # units before this one came before a cancel

    @property
    def units_done(self) -> int:
        """How many units, counted from the first, have been through every stage."""
        while self._awaiting_audio and self._awaiting_audio[0] <= self._audio.unit:
            self._awaiting_audio.popleft()
        return self._awaiting_audio[0] if self._awaiting_audio else self._text.unit + 1

    def cancel(self, units: int) -> None:
        """Drop every reply that begins within so many units, without ending it."""
        self._cancelled_units = units
        self._closed_reply = max([self._closed_reply, *self._replies])
        self._replies.clear()

    def add(self, chunk: DuplexText | DuplexAudio) -> Iterator[ReplyOutput]:
        """Take a chunk, and yield all that is then ready to send."""
        track = self._audio if isinstance(chunk, DuplexAudio) else self._text
        if chunk.offset <= track.offset:
            return
        track.offset, track.unit = chunk.offset, chunk.unit
        if (number := chunk.reply) is not None:
            track.finished_reply = max(track.finished_reply, number if chunk.ends else number - 1)
            if track is self._text and self._spoken:
                self._awaiting_audio.append(chunk.unit)
            if chunk.unit < self._cancelled_units:
                self._closed_reply = max(self._closed_reply, number)
            if number > self._closed_reply:
                self._replies.setdefault(number, _PendingReply()).add(chunk)
        yield from self._ready()

    def _ready(self) -> Iterator[ReplyOutput]:
        for number, reply in sorted(self._replies.items()):
            while reply.texts:
                reply.opened = True
                yield ReplyChunk(offset=0, text=reply.texts.popleft())  # no usage is counted
            while reply.audio and reply.audio[0].unit <= self._text.unit:
                chunk = reply.audio.popleft()
                if chunk.segment in reply.untimed and len(chunk.audio):
                    yield reply.with_word_times(chunk, chunk.segment)
            all_audio_sent = number <= self._audio.finished_reply and not reply.audio
            if number > self._text.finished_reply or (self._spoken and not all_audio_sent):
                return
            self._closed_reply = number
            if self._replies.pop(number).opened:
                yield ReplyEnd()
