"""A clause while rules read it. It keeps each reading tied to the written word that it is for."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from omni_ray.text.normalise.locales import Locale
from omni_ray.text.scripts import starts_unspaced

FIRST_PLACEHOLDER = 0xF0000  # private use, so neither a letter nor a space to any pattern
PLACEHOLDER = re.compile("([\U000f0000-\U0010ffff])")
WINDOW = 80  # the characters on each side of a match that a rule may look at
SENTENCE_END = re.compile(r"(?<=[^\W\d]{4}|[\w\s]{3}\d)[.!?] (?=[A-Z])")
CLAUSE_END = re.compile(r"[,;:.!?—–](?: |$)")

# The words for a whole match, or for some of its named groups. None leaves it to later rules.
Reading = str | Mapping[str, str] | None


class SpokenWord(NamedTuple):
    written: str
    spoken: str


@dataclass
class Found:
    """A rule's match, and the text around it as it was written."""

    match: re.Match[str]
    draft: "ClauseDraft"

    def __getitem__(self, group: str | int) -> str:
        return self.match[group] or ""

    @property
    def locale(self) -> Locale:
        return self.draft.locale

    @cached_property
    def before(self) -> str:
        start = self.match.start()
        text = self.draft.written(self.match.string[max(start - WINDOW, 0) : start])
        return (self.draft.context + text)[-WINDOW:]

    @cached_property
    def after(self) -> str:
        end = self.match.end()
        return self.draft.written(self.match.string[end : end + WINDOW])


Reader = Callable[[Found], Reading]


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    read: Reader


class Rules(list[Rule]):
    """Rules in the order in which they are tried."""

    def add(self, pattern: str) -> Callable[[Reader], Reader]:
        def register(read: Reader) -> Reader:
            self.append(Rule(re.compile(pattern), read))
            return read

        return register


class ClauseDraft:
    """Text in which each piece that has been read is one placeholder, so no rule reads it again."""

    def __init__(self, text: str, locale: Locale, context: str = "") -> None:
        self.text, self.locale, self.context = PLACEHOLDER.sub(" ", text), locale, context
        self._written: dict[int, str] = {}
        self._spoken: dict[int, str] = {}

    def apply(self, rules: Iterable[Rule]) -> None:
        for rule in rules:
            pieces, end = [], 0
            for match in rule.pattern.finditer(self.text):
                reading = rule.read(Found(match, self))
                if reading is None:
                    continue
                groups = [(0, reading)] if isinstance(reading, str) else reading.items()
                spans = [(match.span(group), words) for group, words in groups if match[group]]
                for (start, stop), words in sorted(spans):
                    pieces += [self.text[end:start], self._hold(self.text[start:stop], words)]
                    end = stop
            self.text = "".join([*pieces, self.text[end:]])

    def written(self, text: str) -> str:
        return text.translate(self._written)

    def words(self) -> list[SpokenWord]:
        return [SpokenWord(self.written(word), self._said(word)) for word in self.text.split()]

    def _hold(self, text: str, reading: str) -> str:
        """Placeholders for `text`. If it is several words, they share the reading evenly."""
        written, spoken = self.written(text).split(), reading.split()
        placeholders = []
        for number, word in enumerate(written):
            first, last = (-(-edge * len(spoken) // len(written)) for edge in (number, number + 1))
            key = FIRST_PLACEHOLDER + len(self._written)
            self._written[key], self._spoken[key] = word, " ".join(spoken[first:last])
            placeholders.append(chr(key))
        return " " * text[0].isspace() + " ".join(placeholders) + " " * text[-1].isspace()

    def _said(self, word: str) -> str:
        said = ""
        for piece in PLACEHOLDER.split(word):
            piece = piece.translate(self._spoken)
            apart = piece[:1].isalnum() and (said[-1:].isalnum() or said.endswith((",", "A-")))
            apart = apart and not (starts_unspaced(piece) or starts_unspaced(said[-1]))
            said += f" {piece}" if apart else piece
        return said


def behind(pattern: str) -> Callable[[Found], bool]:
    """A test that the words just before a match are `pattern`, in any case."""
    compiled = re.compile(rf"(?:{pattern}) ?$", re.IGNORECASE)
    return lambda found: bool(compiled.search(found.before))


def ahead(pattern: str) -> Callable[[Found], bool]:
    """A test that the words just after a match are `pattern`, in any case."""
    compiled = re.compile(rf" ?(?:{pattern})", re.IGNORECASE)
    return lambda found: bool(compiled.match(found.after))


def nearby(words: str) -> Callable[[Found], bool]:
    """A test that one of `words` comes earlier in the sentence, or later in the clause."""
    compiled = re.compile(rf"\b(?:{words})\b", re.IGNORECASE)
    return lambda found: bool(
        compiled.search(SENTENCE_END.split(found.before)[-1])
        or compiled.search(CLAUSE_END.split(found.after)[0])
    )


def any_of(forms: Iterable[str]) -> str:
    """A pattern for the longest of `forms` that fits."""
    return f"(?:{'|'.join(map(re.escape, sorted(forms, key=len, reverse=True)))})"


def table(text: str) -> dict[str, str]:
    """Reads "a b: words; c: more words" as a map from each of a, b and c to its words."""
    rows = (row.rpartition(": ") for row in text.split(";"))
    return {form: words.strip() for forms, _, words in rows for form in forms.split()}
