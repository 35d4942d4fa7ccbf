"""The text front end of every speaking family: a stream of text in, clauses to say out.

    text ─▶ ssml ─▶ layout ─▶ clauses ─▶ words ─▶ Clause(words, pause)

Each step is incremental and holds a bounded amount. The result does not depend on how the text
arrives, so a replica that takes a call over reads the text again and skips what has been said.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import NamedTuple

from omni_ray.messages import Stream, TextInput
from omni_ray.text import pauses
from omni_ray.text.clauses import (
    PASSAGE,
    WIDE_STOPS,
    ClauseCutter,
    PassageCutter,
    closing_mark,
    ends_sentence,
)
from omni_ray.text.layout import LayoutParser
from omni_ray.text.marks import usual_duration
from omni_ray.text.pauses import NO_PAUSE, ReadingPause
from omni_ray.text.scripts import starts_unspaced
from omni_ray.text.ssml import SpokenSpan, SsmlParser
from omni_ray.text.words import Reading, Word, WordReader, spoken_text

BREAK_ALLOWANCE = 300.0  # seconds of breaks in one text, beyond the time that its words take
SLICE = 256  # characters read between turns of the event loop, which a long text would block
LONGEST_CLAUSE = 1000  # spoken letters, which aliases and the lexicon could multiply


class Clause(NamedTuple):
    words: Sequence[Word]  # empty only for a break at the end of the text
    pause: ReadingPause = NO_PAUSE  # before it

    @property
    def text(self) -> str:
        """What is said."""
        return spoken_text(self.words)

    @property
    def added_pause(self) -> float:
        """The seconds of silence to add, for a model that pauses after sentences by itself."""
        own = 0 if self.pause.explicit else pauses.SENTENCE.seconds
        return max(self.pause.seconds - own, 0)


class Passage(NamedTuple):
    """Either a text to say, or so many seconds of silence."""

    text: str = ""
    pause: float = 0


class TextReader:
    """Gives each clause as soon as it is complete. Only a `break` can begin or end the speech."""

    def __init__(self, reading: Reading) -> None:
        self._ssml = SsmlParser(reading.model_tags)
        self._layout = LayoutParser()
        self._cutter = ClauseCutter(reading.lexicon.may_continue)
        self._words = WordReader(reading)
        self._pause, self._has_begun = NO_PAUSE, False
        self._allowance = BREAK_ALLOWANCE

    def feed(self, text: str, final: bool = False) -> Iterator[Clause]:
        """`final` ends the text."""
        for event in self._ssml.feed(text, final):
            unit = self._words.stand_in(event) if isinstance(event, SpokenSpan) else event
            yield from self._cut(self._layout.feed(unit))
        if final:
            yield from self._cut(self._layout.finish())
            for clause in self._cutter.finish():
                yield from self._read(clause)
            if self._pause.explicit:
                yield Clause([], self._take_pause())

    def _cut(self, units: Iterable[str | ReadingPause]) -> Iterator[Clause]:
        for unit in units:
            if isinstance(unit, ReadingPause):
                *earlier, last = self._cutter.finish()
                for clause in earlier:
                    yield from self._read(clause)
                yield from self._read(last, "," if unit.explicit else ".")
                self._pause = self._pause.then(unit)
            else:
                for clause in self._cutter.feed([unit]):
                    yield from self._read(clause)

    def _read(self, text: str, mark: str = "") -> Iterator[Clause]:
        """A text with no punctuation of its own ends with `mark`, for its intonation."""
        if not text.strip() or not (words := self._words.read(text)):
            return
        if mark and not closing_mark(said := spoken_text(words)):
            mark = {".": WIDE_STOPS[0], ",": "，"}[mark] if starts_unspaced(said[-1:]) else mark
            words[-1] = words[-1]._replace(spoken=words[-1].spoken + mark)
        for part in _within_limit(words):
            clause = Clause(part, self._take_pause())
            self._allowance += usual_duration(clause.text, 1)
            yield clause
        if closing_mark(text):
            self._pause = pauses.SENTENCE if ends_sentence(text) else pauses.COMMA

    def _take_pause(self) -> ReadingPause:
        pause, has_begun = self._pause, self._has_begun
        self._pause, self._has_begun = NO_PAUSE, True
        if not pause.explicit:
            return pause if has_begun else NO_PAUSE
        seconds = min(pause.seconds, max(self._allowance, pauses.SENTENCE.seconds))
        self._allowance = max(self._allowance - seconds, 0)
        return ReadingPause(seconds, explicit=True)


def _within_limit(words: Sequence[Word]) -> Iterator[Sequence[Word]]:
    start = size = 0
    for number, word in enumerate(words):
        letters = len(word.ipa or word.spoken)
        if size and size + letters > LONGEST_CLAUSE:
            yield words[start:number]
            start, size = number, 0
        size += letters
    yield words[start:]


async def read_clauses(inputs: AsyncIterator[TextInput], reading: Reading) -> Stream[Clause]:
    reader = TextReader(reading)
    async for piece in inputs:
        for start in range(0, len(piece.text), SLICE):
            if start:
                await asyncio.sleep(0)
            for clause in reader.feed(piece.text[start : start + SLICE]):
                yield clause
    for clause in reader.feed("", final=True):
        yield clause


async def read_in_passages(
    inputs: AsyncIterator[TextInput], reading: Reading, sizes: Sequence[int] = (PASSAGE,)
) -> AsyncIterator[tuple[Clause, bool]]:
    """Each clause, and whether it fills a passage. One with an `added_pause` begins a passage."""
    cutter = PassageCutter(sizes)
    async for clause in read_clauses(inputs, reading):
        if clause.added_pause:
            cutter.end_passage()
        yield clause, cutter.add(clause.text)


async def read_passages(
    inputs: AsyncIterator[TextInput], reading: Reading
) -> AsyncIterator[Passage]:
    """Clauses joined into passages, for a talker that takes long texts, and the pauses between."""
    run: list[Word] = []
    async for clause, full in read_in_passages(inputs, reading):
        if clause.added_pause:
            if run:
                yield Passage(spoken_text(run))
            yield Passage(pause=clause.added_pause)
            run = []
        run += clause.words
        if full:
            yield Passage(spoken_text(run))
            run = []
    if run:
        yield Passage(spoken_text(run))
