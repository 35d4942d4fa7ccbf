"""Finds the words and phrases of the config's pronunciation lexicon in a text."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache

import regex

from omni_ray.config import LexiconConfig, Pronunciation
from omni_ray.text.clauses import readable
from omni_ray.text.scripts import UNSPACED_RANGES

LETTER = rf"[^\W_{UNSPACED_RANGES}]"
# A match is whole units. So "3" is not found in "3.5", nor "don" in "don't".
UNIT = regex.compile(rf"{LETTER}+(?:(?:(?<=\d)[.,:](?=\d)|'(?=t\b)){LETTER}+)*|\S")
LONGEST_PHRASE = 100  # as in the config


class PronunciationLexicon:
    """A key in lower case matches any case. Any other matches as it is written, or in capitals."""

    def __init__(self, entries: Mapping[str, Pronunciation]) -> None:
        self._entries: dict[str, dict[str, Pronunciation]] = defaultdict(dict)  # by folded key
        self._beginnings: set[str] = set()  # of the keys that have several units, folded
        for written, pronunciation in entries.items():
            # Keys are sought in text that has lost its markup.
            key = _canonical(written if written.isalnum() else readable(written))
            self._entries[key.casefold()][key] = pronunciation
            *earlier, _ = [*UNIT.finditer(key)] or [None]
            self._beginnings |= {key[: unit.end()].casefold() for unit in earlier}

    def matches(self, text: str, start: int, end: int) -> Iterator[tuple[int, int, Pronunciation]]:
        """The longest phrase at each place between `start` and `end`, with its start and end."""
        text = text.replace("’", "'")
        units = [unit.span() for unit in UNIT.finditer(text, start, end)] if self._entries else []
        for number, (first, _) in enumerate(units):
            if first < start:
                continue
            longest = None
            for _, last in units[number:]:
                if pronunciation := self._find(text[first:last]):
                    longest, start = (first, last, pronunciation), last
                if text[first:last].casefold() not in self._beginnings:
                    break
            if longest:
                yield longest

    def may_continue(self, text: str) -> bool:
        """Whether a text ends within a phrase, so that it should not be cut there."""
        if not self._beginnings:
            return False
        end = _canonical(" ".join(text[-LONGEST_PHRASE:].split())).casefold()
        return any(end[unit.start() :] in self._beginnings for unit in UNIT.finditer(end))

    def _find(self, written: str) -> Pronunciation | None:
        entries = self._entries.get(written.casefold(), {})
        alike = (said for key, said in entries.items() if key.islower() or key.upper() == written)
        return entries.get(written) or next(alike, None)


@lru_cache(maxsize=4)  # an update to the config overlaps the one before
def lexicon_from(json: str | None) -> PronunciationLexicon:
    """The lexicon that a request carries."""
    return PronunciationLexicon(LexiconConfig.model_validate_json(json).root if json else {})


def _canonical(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("’", "'")
