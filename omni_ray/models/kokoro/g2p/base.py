"""What every language's grapheme-to-phoneme front end gives the talker."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import NamedTuple

from omni_ray.text.words import Reading, Word, WordReader, spoken_text

# Kokoro reads punctuation as tokens of its own, in these forms.
MARKS = {
    **{mark: mark for mark in ';:,.!?—…"()“”'},
    **dict.fromkeys("。।॥", "."),
    **dict.fromkeys("«「『《【", "“"),
    **dict.fromkeys("»」』》】", "”"),
    "、": ",",
    "–": "—",
}
OPENING = "(“"


class WordSpan(NamedTuple):
    written: str
    start: int  # its first phoneme
    end: int  # the one after its last


@dataclass(frozen=True)
class Phonemes:
    """A clause in Kokoro's phoneme set. Each character is one token."""

    text: str
    words: list[WordSpan]

    @classmethod
    def of_words(cls, words: Iterable[tuple[str, str]]) -> "Phonemes":
        """Joins each written word's phonemes. A word that has none is read as punctuation."""
        text, spans = "", []
        for written, sounds in words:
            if sounds:
                spans.append(WordSpan(written, len(text), len(text) + len(sounds)))
                text += f"{sounds} "
            else:
                text = with_marks(text, written)
        return cls(text.rstrip(), spans)


class G2P(ABC):
    locale: str

    def __call__(self, clause: str) -> Phonemes:
        return self.phonemes(WordReader(Reading(self.locale)).read(clause))

    @abstractmethod
    def phonemes(self, words: Sequence[Word]) -> Phonemes: ...


class SegmentingG2P(G2P):
    """For a language without spaces, whose words it finds itself. It does not take IPA."""

    def phonemes(self, words: Sequence[Word]) -> Phonemes:
        written = " ".join(word.written for word in words)
        segments = list(self._segments(unicodedata.normalize("NFKC", spoken_text(words))))
        return Phonemes.of_words(_as_written(segments, written))

    @abstractmethod
    def _segments(self, text: str) -> Iterable[tuple[str, str]]:
        """Each word and its phonemes. Punctuation has none."""


def _as_written(segments: Sequence[tuple[str, str]], written: str) -> Iterator[tuple[str, str]]:
    """The spoken segments' phonemes, by written word. Those that say one word are joined."""
    spoken = "".join(text for text, _ in segments)
    # Where each place in the spoken text is in the written, unless it is within a reworded part.
    places: dict[int, int] = {}
    for start, other, size in SequenceMatcher(None, spoken, written, False).get_matching_blocks():
        places |= {start + step: other + step for step in range(size + 1)}
    sounds, at, done = list[str](), 0, 0
    for text, phonemes in segments:
        before, at = at, at + len(text)
        sounds += [phonemes] if phonemes else []
        if sounds and (at in places or not phonemes):
            end = places.get(at if phonemes else before, done)
            yield written[done:end].strip(), " ".join(sounds)
            sounds, done = [], end
        if not phonemes:
            yield text, ""
            done = places.get(at, done)


def with_marks(phonemes: str, written: str) -> str:
    """`phonemes`, then the punctuation in `written`, spaced as Kokoro's training text was."""
    for character in re.sub(r"\.{2,}", "…", unicodedata.normalize("NFKC", written)):
        if (mark := MARKS.get(character)) and not phonemes.rstrip().endswith(mark):
            phonemes = phonemes + mark if mark in OPENING else f"{phonemes.rstrip()}{mark} "
    return phonemes
