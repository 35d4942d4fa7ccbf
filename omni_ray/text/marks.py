"""How much of a text a listener has heard, so many seconds into its audio."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Scripts without spaces are cut between any two characters.
WIDE = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
UNIT = re.compile(rf"[{WIDE}]|[^\W_{WIDE}]+")
WORD = re.compile(rf"[{WIDE}][^\w\s]*|[^\s{WIDE}]+")
# An ordinary pace, for audio whose whole length is not known.
LETTERS_A_SECOND, SLOW_LETTERS = 15, 3.5
LOOK_AHEAD = 64  # units of markup that a voice may skip


class WordMark(NamedTuple):
    word: str
    start: float
    end: float

    @property
    def shown(self) -> dict[str, str | int]:
        times = {"start_ms": round(self.start * 1000), "end_ms": round(self.end * 1000)}
        return {"word": self.word, **times}


def heard_by_marks(text: str, marks: Sequence[WordMark], seconds: float) -> str:
    """A word counts once half of it has played. Marks may skip markup, and add or split words."""
    written = list(UNIT.finditer(text))
    units = [found[0] for found in written]
    spoken = list(_units(marks))
    place, begun = 0, ""
    for number, (unit, middle) in enumerate(spoken):
        if middle > seconds:
            break
        pair = [unit for unit, _ in spoken[number : number + 2]]
        unit = pair[0] = begun + unit
        split = len(pair) == 2 and place < len(units) and units[place].startswith("".join(pair))
        begun = unit if split else ""
        if split:
            continue
        for candidate in range(place, min(place + LOOK_AHEAD, len(units))):
            # One word alone could be a later use of it.
            near = candidate - place <= 1 and units[candidate] == unit
            if near or units[candidate : candidate + len(pair)] == pair:
                place = candidate + 1
                break
    reached = written[place - 1].end() if place else 0
    return text[: max((w.end() for w in WORD.finditer(text) if w.start() < reached), default=0)]


def heard_in_proportion(text: str, seconds: float, duration: float) -> str:
    """`duration` is that of the whole text."""
    left, end = spoken_size(text) * seconds / duration if duration else 0, 0
    for word in WORD.finditer(text):
        size = spoken_size(text[end : word.end()])
        if size / 2 > left:
            break
        left, end = left - size, word.end()
    return text[:end]


def spread(text: str, start: float, seconds: float) -> Iterator[WordMark]:
    """For a voice that does not time its words: each takes its share."""
    end, pace = 0, seconds / (spoken_size(text) or 1)
    for word in WORD.finditer(text):
        begins, start = start, start + pace * spoken_size(text[end : word.end()])
        end = word.end()
        yield WordMark(word[0], begins, start)


def usual_duration(text: str, speed: float) -> float:
    return spoken_size(text) / LETTERS_A_SECOND / speed


def spoken_size(text: str) -> float:
    """In letters' worth of speech."""
    return len(text) + (SLOW_LETTERS - 1) * len(re.findall(rf"[\d{WIDE}]", text))


def _units(marks: Sequence[WordMark]) -> Iterator[tuple[str, float]]:
    for word, start, end in marks:
        units = list(UNIT.findall(word))
        divisible = any(re.match(f"[{WIDE}]", unit) for unit in units)
        for number, unit in enumerate(units):
            share = (number + 0.5) / len(units) if divisible else 0.5
            yield unit, start + (end - start) * share
