"""A transcript as timed units, whether or not its model times words."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from omni_ray.messages import TranscriptChunk
from omni_ray.text.marks import WORD
from omni_ray.text.overlap import units


class TimedUnit(NamedTuple):
    """One of `text.overlap.units`, with the times of the word that it is part of."""

    text: str
    start: float
    end: float


def timed_units(windows: Sequence[TranscriptChunk], offset: float = 0) -> list[TimedUnit]:
    """The units of the windows' text. The recording began at `offset` seconds."""
    words = [word for window in windows for word in _words(window)]
    word_ends, position, found = list(accumulate(len(word.text) for word in words)), 0, []
    for unit in units("".join(word.text for word in words).rstrip()):
        position += len(unit)
        word = words[bisect_left(word_ends, position)]
        found.append(TimedUnit(unit, offset + word.start, offset + word.end))
    return found


def _words(window: TranscriptChunk) -> Iterator[TimedUnit]:
    if window.words:
        yield from (TimedUnit(word.word, word.start, word.end) for word in window.words)
        return
    # Without word times, take the speech to be evenly paced.
    text, start = window.text.rstrip(), 0
    for word in WORD.finditer(text):
        pace, end = (window.end - window.start) / len(text), word.end()
        yield TimedUnit(text[start:end], window.start + start * pace, window.start + end * pace)
        start = end
