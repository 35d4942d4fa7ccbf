"""Finds the headings, list items and paragraphs in a stream of Markdown or plain text."""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto

from omni_ray.text import pauses
from omni_ray.text.clauses import PAUSES, WIDE_PAUSES, ends_sentence
from omni_ray.text.pauses import ReadingPause
from omni_ray.text.scripts import UNSPACED_RANGES

NEWLINES = frozenset("\n\r\v\f\x85\u2028\u2029")
# In columns. Nobody wraps text narrower than the first, or wider than the second.
SHORT_LINE, LONG_LINE = 36, 130
KEPT = 200  # characters of a line
BULLETS = "•◦▪▫‣●○■□·"
# The start of a line that could still become a marker, a rule or a code fence.
UNDECIDED = re.compile(
    rf"[\s\ufeff>#*+=_|:~`(\"“–—{BULLETS}-]*"
    r"(?:(?:\d{1,3}|[A-Za-z])[.)]?|\[(?:[ xX]\]?\s?)?|(?<=```|~~~)\S*\s*)?"
)
BLANK = re.compile(r"[\s\ufeff>]*(?:(?:```|~~~)\S*\s*)?")
RULE = re.compile(r"[\s\ufeff]*(?:[-=*_|:]\s*){3,}")  # also under a heading or a table's head
MARKER = re.compile(
    r"[\s\ufeff]*(?:>+\s+)*(?:"
    r"(?P<heading>#{1,6}\s+)"
    rf"|(?P<bullet>(?:[-*+–—]\s+|[{BULLETS}]\s*)(?:\[[ xX]\]\s+)?)"
    r"|(?=(?P<number>\d{1,3}[.)]|[a-z]\.|[A-Za-z]\))\s)"
    r")?"
)
BOLD_LINE = re.compile(r"(\*\*|__)(?:(?!\1).)+\1:?")
TABLE_ROW = re.compile(r"^\||\s\|\s")
WIDE = re.compile(f"[{UNSPACED_RANGES}\u3000-\u303f\uff00-\uff60]")
OPEN_ENDED = re.compile(r"\b(?:an?|the|of|to|in|on|at|by|for|from|with|and|or|but|is|are|was)$")


class _LineKind(Enum):
    TEXT = auto()
    HEADING = auto()
    ITEM = auto()
    BARE_ITEM = auto()  # a short line in a list that has no bullets


class LayoutParser:
    """Replaces line breaks and their markers with pauses. A wrapped line's break is only a space.

    It takes and gives units of text: a character, or a word that must stay whole.
    """

    def __init__(self) -> None:
        self._start: list[str] | None = []  # of a line, until it shows the line's kind
        self._line = ""
        self._above = ""  # the line before, if this one may continue it
        self._kind, self._is_wrapped = _LineKind.TEXT, False
        self._after_return = False

    def feed(self, unit: str | ReadingPause) -> Iterator[str | ReadingPause]:
        after_return, self._after_return = self._after_return, unit == "\r"
        if isinstance(unit, ReadingPause):
            if self._start and not BLANK.fullmatch("".join(self._start)):
                yield from self._begin_line(self._start)
            yield unit if unit.explicit else self._end_block(unit)
        elif unit in NEWLINES:
            if not (unit == "\n" and after_return):
                yield from self._end_line()
        elif self._start is None:
            self._line = (self._line + unit)[-KEPT:]
            yield unit
        else:
            self._start.append(unit)
            if len(self._start) >= KEPT or not UNDECIDED.fullmatch("".join(self._start)):
                yield from self._begin_line(self._start)

    def finish(self) -> Iterator[str | ReadingPause]:
        if self._start != []:
            yield from self._end_line()
        if self._kind != _LineKind.TEXT:
            yield pauses.ITEM

    def _end_block(self, pause: ReadingPause) -> ReadingPause:
        self._start, self._line, self._above = [], "", ""
        self._kind, self._is_wrapped = _LineKind.TEXT, False
        return pause

    def _begin_line(self, start: list[str]) -> Iterator[str | ReadingPause]:
        text = "".join(start)
        marker = MARKER.match(text)
        assert marker
        # A wrapped line may begin with a number that ends a sentence.
        in_sentence = self._kind == _LineKind.TEXT and self._above[-1:].isalnum()
        is_numbered = marker["number"] and (marker["number"][:-1] in "1aA" or not in_sentence)
        is_lower = next(filter(str.isalnum, text), "").islower()
        pause: ReadingPause | None
        if marker["heading"]:
            pause, self._kind = pauses.HEADING, _LineKind.HEADING
        elif marker["bullet"] or is_numbered or self._begins_like_an_item(text.lstrip()):
            pause, self._kind = pauses.ITEM, _LineKind.ITEM
        elif pause := self._line_break(is_lower, is_indented=text[0].isspace()):
            self._kind = _LineKind.BARE_ITEM if is_lower else _LineKind.TEXT
        self._is_wrapped = bool(self._above) and not (pause or ends_sentence(self._above))
        self._start, self._line = None, text[marker.end() :]
        if pause:
            yield pause
        yield from start[marker.end() :]

    def _begins_like_an_item(self, text: str) -> bool:
        """A table's row; or, below another line, an emoji or a second label in bold."""
        has_emoji = unicodedata.category(text[:1] or " ") == "So"
        has_label = text.startswith("**") and self._above.startswith("**")
        return text.startswith("|") or has_label or (has_emoji and bool(self._above))

    def _line_break(self, is_lower: bool, is_indented: bool) -> ReadingPause | None:
        """The pause before a line with no marker, or None if it continues the line above."""
        above = self._above
        width = len(above) + len(WIDE.findall(above))
        is_short, is_closed = width < SHORT_LINE, ends_sentence(above)
        if not above or above[-1] in PAUSES.replace(":", "") + WIDE_PAUSES.replace("：", ""):
            return None
        if width > LONG_LINE and not is_lower:
            return pauses.PARAGRAPH
        if self._kind == _LineKind.ITEM:
            ends = (is_short or is_closed) and not (is_lower or is_indented)
        elif is_closed or OPEN_ENDED.search(above):
            ends = False
        elif above[-1] in ":：":
            ends = is_short or not is_lower
        elif is_lower:
            is_one_word = " " not in above and not self._is_wrapped
            ends = is_short and (is_one_word or self._kind == _LineKind.BARE_ITEM)
        else:
            ends = is_short
        return pauses.ITEM if ends else None

    def _end_line(self) -> Iterator[str | ReadingPause]:
        if self._start is not None:
            text = "".join(self._start)
            if BLANK.fullmatch(text):
                yield self._end_block(pauses.PARAGRAPH)
                return
            if RULE.fullmatch(text):
                yield self._end_block(pauses.ITEM if "|" in text else pauses.HEADING)
                return
            yield from self._begin_line(self._start)
        line = self._line.rstrip()
        is_bold = (
            self._kind == _LineKind.TEXT and not self._is_wrapped and BOLD_LINE.fullmatch(line)
        )
        if self._kind == _LineKind.HEADING or is_bold:
            yield self._end_block(pauses.HEADING)
        elif TABLE_ROW.search(line):
            yield self._end_block(pauses.ITEM)
        else:
            self._start, self._line, self._above = [], "", line
            if not WIDE.fullmatch(line[-1:]):
                yield " "
