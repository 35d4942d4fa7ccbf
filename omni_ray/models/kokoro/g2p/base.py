"""What every language's grapheme-to-phoneme front end gives the talker."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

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


class G2P(Protocol):
    def __call__(self, clause: str) -> Phonemes: ...


def with_marks(phonemes: str, written: str) -> str:
    """`phonemes`, then the punctuation in `written`, spaced as Kokoro's training text was."""
    for character in re.sub(r"\.{2,}", "…", unicodedata.normalize("NFKC", written)):
        if (mark := MARKS.get(character)) and not phonemes.rstrip().endswith(mark):
            phonemes = phonemes + mark if mark in OPENING else f"{phonemes.rstrip()}{mark} "
    return phonemes
