"""A transcript as timed units, whether or not its model times words."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from omni_ray.messages import TranscriptChunk, WordTime
from omni_ray.text.marks import WORD
from omni_ray.text.overlap import units


class TimedUnit(NamedTuple):
    """One of `text.overlap.units`, with the times of the word that it is part of."""

    text: str
    start: float
    end: float


def timed_units(windows: Sequence[TranscriptChunk], offset: float = 0) -> list[TimedUnit]:
    """The units of the windows' text. The recording began at `offset` seconds."""
    words = [word for window in windows for word in with_word_times(window).words or ()]
    word_ends, position, found = list(accumulate(len(word.word) for word in words)), 0, []
    for unit in units("".join(word.word for word in words).rstrip()):
        position += len(unit)
        word = words[bisect_left(word_ends, position)]
        found.append(TimedUnit(unit, offset + word.start, offset + word.end))
    return found


def with_word_times(window: TranscriptChunk) -> TranscriptChunk:
    """The window with `words`. If its model gave none, the speech is taken to be evenly paced."""
    if window.words:
        return window
    text, words, first = window.text.rstrip(), [], 0
    for found in WORD.finditer(text):
        pace, last = (window.end - window.start) / len(text), found.end()
        start, end = window.start + first * pace, window.start + last * pace
        words.append(WordTime(word=text[first:last], start=start, end=end))
        first = last
    return replace(window, words=words)
