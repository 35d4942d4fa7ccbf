"""Cuts a stream of text into clauses to speak. The cuts do not depend on how it arrives."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence

from omni_ray.messages import TextInput
from omni_ray.payload import Payload
from omni_ray.text.marks import spoken_size
from omni_ray.text.spoken import BEFORE_NUMBERS, is_abbreviation, spoken_words

CLOSERS = "\"')]}*_~`”’»」』）"
STOPS, PAUSES = ".!?…؟।", ",;:—–،"
WIDE_STOPS, WIDE_PAUSES = "。！？", "，、；："  # these need no space after them
LIST_NUMBER = re.compile(r"\s*\d+\.")

# Sizes are in letters' worth of speech. The first clause decides when audio starts, so it
# ends at any comma; later ones sound better long.
FIRST_AT_PAUSE, FIRST_AT_SPACE = 2, 120
AT_PAUSE, AT_SPACE, ANYWHERE = 80, 260, 400
PASSAGE = 300


class ClauseCutter:
    """An incremental clause splitter. The clauses, joined, are exactly the text."""

    def __init__(self) -> None:
        self._text, self._size = "", 0
        self._first = True

    def feed(self, text: str) -> Iterator[str]:
        for character in text:
            if self._text and self._ends_before(character):
                yield self.flush()
            self._text += character
            # A digit, a symbol or an ideograph takes about as long to say as a short word.
            self._size += 5 if character.isdigit() or character > "\u1fff" else 1

    def flush(self) -> str:
        clause, self._text, self._size = self._text, "", 0
        if any(character.isalnum() for character in clause):
            self._first = False
        return clause

    def _ends_before(self, following: str) -> bool:
        if self._text[-1] == "\n" or self._size >= ANYWHERE:
            return True
        body = self._text.rstrip(CLOSERS)
        mark = body[-1:] or " "
        long_enough = self._size >= (FIRST_AT_PAUSE if self._first else AT_PAUSE)
        if mark in WIDE_STOPS or (mark in WIDE_PAUSES and long_enough):
            return following not in CLOSERS + WIDE_STOPS
        last_word = "".join(body.rsplit(maxsplit=1)[-1:]).lower().lstrip("(")
        if last_word in BEFORE_NUMBERS:  # what follows the space decides
            return mark.isspace() and not following.isdigit()
        if not following.isspace():
            return False
        if mark in STOPS and not (is_abbreviation(body.split()[-1]) or LIST_NUMBER.fullmatch(body)):
            return True
        too_long = self._size >= (FIRST_AT_SPACE if self._first else AT_SPACE)
        return too_long or (mark in PAUSES and long_enough)


async def clauses(inputs: AsyncIterator[Payload]) -> AsyncIterator[str]:
    """The clauses of a stream of `TextInput`, each as soon as it is complete."""
    cutter = ClauseCutter()
    async for chunk in inputs:
        for clause in cutter.feed(TextInput.of(chunk).text):
            if not clause.isspace():
                yield clause
    yield cutter.flush()


async def in_passages(
    inputs: AsyncIterator[Payload], sizes: Sequence[int] = (PASSAGE,)
) -> AsyncIterator[tuple[str, bool]]:
    """Each clause, and whether a passage ends with it. Most end with a sentence.

    `sizes` are those of the first passages. The last holds for the rest.
    """
    size, number = 0.0, 0
    async for clause in clauses(inputs):
        size += spoken_size(clause)
        closed = clause.rstrip().rstrip(CLOSERS)[-1:] in STOPS + WIDE_STOPS
        target = sizes[min(number, len(sizes) - 1)]
        if full := size >= (target if closed else 2 * target):
            size, number = 0, number + 1
        yield clause, full


async def passages(inputs: AsyncIterator[Payload]) -> AsyncIterator[str]:
    """Clauses joined into passages, for a talker that takes long texts. Some may be empty."""
    run: list[str] = []
    async for clause, full in in_passages(inputs):
        run.append(readable(clause))
        if full:
            yield " ".join(filter(None, run))
            run = []
    yield " ".join(filter(None, run))


def readable(clause: str) -> str:
    """The clause without its markup and emoji."""
    return " ".join(word.written for word in spoken_words(clause, english=False))
