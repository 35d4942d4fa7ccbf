"""Finds how much of a text has been played at a given time, to truncate it on a barge-in."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omni_ray.text.scripts import UNSPACED_RANGES, starts_unspaced
from omni_ray.text.tags import HIDDEN, with_markup_hidden

# Scripts without spaces are cut between any two characters.
UNIT = re.compile(rf"[{UNSPACED_RANGES}]|[^\W_{UNSPACED_RANGES}]+")
WORD = re.compile(rf"[{UNSPACED_RANGES}][^\w\s]*|[^\s{UNSPACED_RANGES}]+")
# An ordinary pace, for audio whose whole length is not known.
LETTERS_A_SECOND, SLOW_LETTERS = 15, 3.5
LOOK_AHEAD = 64  # units of markup that a voice may skip


class WordMark(NamedTuple):
    word: str
    start: float  # when it plays, in seconds
    end: float

    @property
    def shown(self) -> dict[str, str | int]:
        times = {"start_ms": round(self.start * 1000), "end_ms": round(self.end * 1000)}
        return {"word": self.word, **times}


def heard_by_marks(text: str, marks: Sequence[WordMark], seconds: float) -> str:
    """The text played after `seconds`, by its word times. A word counts once half has played.

    Marks may skip markup, and add or split words.
    """
    shown = with_markup_hidden(text)
    written = list(UNIT.finditer(shown))
    units = [found[0] for found in written]
    spoken = list(_units(marks))
    position, partial = 0, ""
    for number, (unit, middle) in enumerate(spoken):
        if middle > seconds:
            break
        pair = [unit for unit, _ in spoken[number : number + 2]]
        unit = pair[0] = partial + unit
        expected = units[position] if position < len(units) else ""
        split = len(pair) == 2 and expected.startswith("".join(pair))
        partial = unit if split else ""
        if split:
            continue
        for candidate in range(position, min(position + LOOK_AHEAD, len(units))):
            # One word alone could be a later use of it.
            near = candidate - position <= 1 and units[candidate] == unit
            if near or units[candidate : candidate + len(pair)] == pair:
                position = candidate + 1
                break
    reached = written[position - 1].end() if position else 0
    return text[: max((w.end() for w in WORD.finditer(shown) if w.start() < reached), default=0)]


def heard_in_proportion(text: str, seconds: float, duration: float) -> str:
    """The text played after `seconds`, if the whole takes `duration` at an even pace."""
    shown = with_markup_hidden(text)
    left, end = spoken_size(shown) * seconds / duration if duration else 0, 0
    for word in WORD.finditer(shown):
        size = spoken_size(shown[end : word.end()])
        if size / 2 > left:
            break
        left, end = left - size, word.end()
    return text[:end]


def spread(text: str, start: float, seconds: float) -> Iterator[WordMark]:
    """Estimated word times, for a voice that gives none: each word takes its share of `seconds`."""
    end, pace = 0, seconds / (spoken_size(text) or 1)
    for word in WORD.finditer(text):
        begins, start = start, start + pace * spoken_size(text[end : word.end()])
        end = word.end()
        yield WordMark(word[0], begins, start)


def usual_duration(text: str, speed: float) -> float:
    return spoken_size(with_markup_hidden(text)) / LETTERS_A_SECOND / speed


def spoken_size(text: str) -> float:
    """How long a text takes to say, in letters' worth of speech."""
    slow = len(re.findall(rf"[\d{UNSPACED_RANGES}]", text))
    return len(text) - text.count(HIDDEN) + (SLOW_LETTERS - 1) * slow


def _units(marks: Sequence[WordMark]) -> Iterator[tuple[str, float]]:
    for word, start, end in marks:
        units = UNIT.findall(word)
        divisible = any(map(starts_unspaced, units))
        for number, unit in enumerate(units):
            share = (number + 0.5) / len(units) if divisible else 0.5
            yield unit, start + (end - start) * share
