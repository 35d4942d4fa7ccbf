"""A duplex model's chunks, as replies that each open, speak and end once, one after another.

Text and audio come by different ways, so either may be ahead. `stages.py` has their fields.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from omni_ray.payload import Array, Payload
from omni_ray.text.marks import WordMark, spread


@dataclass(frozen=True)
class Words:
    """A reply opens with its first."""

    text: str


@dataclass(frozen=True)
class Sound:
    audio: Array
    sample_rate: int
    marks: tuple[WordMark, ...]  # timed from the reply's start


@dataclass(frozen=True)
class End: ...


@dataclass
class _Reply:
    texts: deque[str] = field(default_factory=deque)
    sounds: deque[Payload] = field(default_factory=deque)
    unmarked: dict[int, str] = field(default_factory=dict)  # for each segment that has text
    opened: bool = False
    seconds: float = 0.0


@dataclass
class _Track:
    """How far the text, or the audio, has come."""

    offset: int = -1
    unit: int = -1
    finished: int = -1  # no more will come for this reply, or any before it


class Speaker:
    def __init__(self, spoken: bool) -> None:
        self._spoken = spoken
        self._text, self._audio = _Track(), _Track()
        self._replies: dict[int, _Reply] = {}
        self._unvoiced: deque[int] = deque()  # units
        self._over = -1  # replies up to this one have ended, or were cancelled
        self._cut = 0  # units before this one came before a cancel

    @property
    def answered(self) -> int:
        """How many units, counted from the first, have been through every stage."""
        while self._unvoiced and self._unvoiced[0] <= self._audio.unit:
            self._unvoiced.popleft()
        return self._unvoiced[0] if self._unvoiced else self._text.unit + 1

    def cancel(self, units: int) -> None:
        """Drops every reply that begins within so many units, without ending it."""
        self._cut, self._over = units, max([self._over, *self._replies])
        self._replies.clear()

    def take(self, chunk: Payload) -> Iterator[Words | Sound | End]:
        track = self._audio if "audio" in chunk else self._text
        if chunk.need("offset", int) <= track.offset:
            return
        track.offset, track.unit = chunk["offset"], chunk.need("unit", int)
        if (number := chunk.option("reply", int, None)) is not None:
            track.finished = max(track.finished, number if chunk.need("ends", bool) else number - 1)
            if track is self._text and self._spoken:
                self._unvoiced.append(track.unit)
            if track.unit < self._cut:
                self._over = max(self._over, number)
            if number > self._over:
                self._keep(self._replies.setdefault(number, _Reply()), chunk)
        yield from self._ready()

    def _keep(self, reply: _Reply, chunk: Payload) -> None:
        if "audio" in chunk:
            reply.sounds.append(chunk)
        elif text := chunk.need("text", str):
            segment = chunk.need("segment", int)
            reply.texts.append(text)
            reply.unmarked[segment] = reply.unmarked.get(segment, "") + text

    def _ready(self) -> Iterator[Words | Sound | End]:
        for number, reply in sorted(self._replies.items()):
            while reply.texts:
                reply.opened = True
                yield Words(reply.texts.popleft())
            while reply.sounds and reply.sounds[0]["unit"] <= self._text.unit:
                chunk = reply.sounds.popleft()
                if chunk.need("segment", int) in reply.unmarked and len(chunk["audio"]):
                    yield _sound(reply, chunk)
            voiced = not self._spoken or (number <= self._audio.finished and not reply.sounds)
            if not (voiced and number <= self._text.finished):
                return
            self._over = number
            if self._replies.pop(number).opened:
                yield End()


def _sound(reply: _Reply, chunk: Payload) -> Sound:
    """The words that have had no audio yet are spread over this."""
    audio, rate = chunk.array("audio"), chunk.need("sample_rate", int)
    due = [segment for segment in reply.unmarked if segment <= chunk["segment"]]
    marks = spread("".join(map(reply.unmarked.pop, due)), reply.seconds, len(audio) / rate)
    reply.unmarked = {chunk["segment"]: "", **reply.unmarked}
    reply.seconds += len(audio) / rate
    return Sound(audio, rate, tuple(marks))
