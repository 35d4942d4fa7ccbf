"""Cuts a stream of text into clauses to speak. The cuts do not depend on how it arrives."""

import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence

from omni_ray.messages import TextInput
from omni_ray.payload import Payload
from omni_ray.text.marks import spoken_size
from omni_ray.text.spoken import joins, spoken_words

CLOSERS = "\"')]}*_~`”’»」』）"
STOPS, PAUSES = ".!?…؟।", ",;:—–،"
WIDE_STOPS, WIDE_PAUSES = "。！？", "，、；："  # these need no space after them
LIST_NUMBER = re.compile(r"\s*(?:\d+|[a-z])\.")
CITATIONS = re.compile(r"(?:\[\^?\d+\]|<sup>\d+</sup>)+$")

# Sizes are in letters' worth of speech. The first clause decides when audio starts, so it
# ends at any comma; later ones sound better long.
FIRST_AT_PAUSE, FIRST_AT_SPACE = 2, 120
AT_PAUSE, AT_SPACE, ANYWHERE = 80, 260, 400
PASSAGE = 300


class ClauseCutter:
    """An incremental clause splitter. The clauses, joined, are exactly the text.

    It does not cut where that would change a reading, as in "March 4, 2027", nor after a text
    for which `in_phrase` is true.
    """

    def __init__(self, in_phrase: Callable[[str], bool] = lambda text: False) -> None:
        self._in_phrase = in_phrase
        self._text, self._size = "", 0
        self._ahead = deque[str]()  # what follows a cut that is in doubt: a word at most
        self._first = True

    def feed(self, text: Iterable[str]) -> Iterator[str]:
        """Takes a string, or a list of strings that must each stay whole."""
        for unit in text:
            self._ahead.append(unit)
            yield from self._advance(final=False)

    def finish(self) -> list[str]:
        """The clauses that remain: at least one, though it may be empty."""
        return [*self._advance(final=True), self.flush()]

    def flush(self) -> str:
        """All that remains, as one clause."""
        rest = self._cut() + "".join(self._ahead)
        self._ahead.clear()
        return rest

    def _cut(self) -> str:
        clause, self._text, self._size = self._text, "", 0
        if any(character.isalnum() for character in clause):
            self._first = False
        return clause

    def _advance(self, final: bool) -> Iterator[str]:
        while self._ahead:
            ends = bool(self._text) and self._ends_here(final)
            if ends is None:
                return
            if ends:
                yield self._cut()
            self._text += (unit := self._ahead.popleft())
            # A digit, a symbol or an ideograph takes about as long to say as a short word.
            self._size += 5 if unit.isdigit() or unit > "\u1fff" else len(unit)

    def _ends_here(self, final: bool) -> bool | None:
        """None if more text will decide."""
        if self._text[-1] == "\n" or self._size >= ANYWHERE:
            return True
        if not self._may_end_before(self._ahead[0]):
            return False
        if self._size >= (AT_SPACE + ANYWHERE) / 2:  # any space is better than none
            return True
        if self._in_phrase(self._text):
            return False
        is_joined = joins(CITATIONS.sub("", self._text), "".join(self._ahead) + " " * final)
        return None if is_joined is None and not final else not is_joined

    def _may_end_before(self, following: str) -> bool:
        if self._text[-1].isspace() or (self._text[-1].isalnum() and not following.isspace()):
            return False
        mark = closing_mark(self._text) or " "
        long_enough = self._size >= (FIRST_AT_PAUSE if self._first else AT_PAUSE)
        if mark in WIDE_STOPS or (mark in WIDE_PAUSES and long_enough):
            return following not in CLOSERS + WIDE_STOPS
        if not following.isspace():
            return False
        if mark in STOPS and not LIST_NUMBER.fullmatch(self._text):
            return True
        too_long = self._size >= (FIRST_AT_SPACE if self._first else AT_SPACE)
        return too_long or (mark in PAUSES and long_enough)


class PassageCutter:
    """Groups clauses into passages. Most end with a sentence.

    `sizes` are those of the first passages. The last holds for the rest.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self._sizes, self._size = list(sizes), 0.0

    def add(self, clause: str) -> bool:
        """Whether a passage ends with this clause."""
        self._size += spoken_size(clause)
        if full := self._size >= self._sizes[0] * (1 if ends_sentence(clause) else 2):
            self.end_passage()
        return full

    def end_passage(self) -> None:
        if self._size:
            self._sizes, self._size = self._sizes[1:] or self._sizes, 0


def closing_mark(text: str) -> str:
    """The stop, comma or the like that ends a text, before any quotes or citations. Or ""."""
    mark = CITATIONS.sub("", text.rstrip()).rstrip(CLOSERS)[-1:]
    return mark if mark in STOPS + PAUSES + WIDE_STOPS + WIDE_PAUSES else ""


def ends_sentence(text: str) -> bool:
    return (closing_mark(text) or " ") in STOPS + WIDE_STOPS


def readable(clause: str) -> str:
    """The clause without its markup and emoji."""
    return " ".join(word.written for word in spoken_words(clause, english=False))


# For a family that wants the text as it is written. Ours use `text.reading`.


async def clauses(inputs: AsyncIterator[Payload]) -> AsyncIterator[str]:
    """The clauses of a stream of `TextInput`, each as soon as it is complete."""
    cutter = ClauseCutter()
    async for chunk in inputs:
        for clause in cutter.feed(TextInput.of(chunk).text):
            if not clause.isspace():
                yield clause
    for clause in cutter.finish():
        yield clause


async def in_passages(
    inputs: AsyncIterator[Payload], sizes: Sequence[int] = (PASSAGE,)
) -> AsyncIterator[tuple[str, bool]]:
    """Each clause, and whether a passage ends with it."""
    cutter = PassageCutter(sizes)
    async for clause in clauses(inputs):
        yield clause, cutter.add(clause)


async def passages(inputs: AsyncIterator[Payload]) -> AsyncIterator[str]:
    """Clauses joined into passages, for a talker that takes long texts. Some may be empty."""
    run: list[str] = []
    async for clause, full in in_passages(inputs):
        run.append(readable(clause))
        if full:
            yield " ".join(filter(None, run))
            run = []
    yield " ".join(filter(None, run))
