"""Turns the SSML and HTML in a stream of text into pauses and pronunciations."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from omni_ray.text import pauses
from omni_ray.text.pauses import ReadingPause
from omni_ray.text.scripts import starts_unspaced
from omni_ray.text.tags import BLOCK_NAMES, INLINE_NAMES, Tag, TagScanner

TAG_PAUSES = {
    **dict.fromkeys(("s", "sentence", "br"), pauses.SENTENCE),
    **dict.fromkeys(("li", "dt", "dd", "tr"), pauses.ITEM),
    **dict.fromkeys(BLOCK_NAMES.split(), pauses.PARAGRAPH),
    **dict.fromkeys(("h1", "h2", "h3", "h4", "h5", "h6", "hr"), pauses.HEADING),
}
STRENGTHS = {"none": 0, "x-weak": 0.15, "weak": 0.25, "medium": 0.5, "strong": 0.8, "x-strong": 1.2}
TIME = re.compile(r"\+?(\d*[.,]?\d+)\s*(ms|s|sec|seconds?)?")
SPAN_ATTRIBUTES = {"sub": "alias", "phoneme": "ph", "say-as": "interpret-as"}  # that each needs
LONGEST_SPAN = 400  # characters; with no closing tag by then, it is read as plain text
INLINE = frozenset(INLINE_NAMES.split())
NEXT_CELL = ", "
OPENERS = "([{\"'“‘$€£"


class SpokenSpan(NamedTuple):
    """The text within a `sub`, `phoneme` or `say-as`, and how to say it."""

    written: str
    alias: str | None = None
    ipa: str = ""
    interpret_as: str = ""
    format: str | None = None


class SsmlParser:
    """An incremental parser that never fails: it drops other tags, and keeps their text.

    `kept` are tags that the model reads itself, such as "<strong>". They stay in the text.
    """

    def __init__(self, kept: Collection[str] = ()) -> None:
        self._scanner, self._kept = TagScanner(), kept
        self._in_speak = False
        self._line_is_blank = True  # it has had neither text nor tags
        self._previous = " "  # the last character of text
        self._separator = ""  # what a dropped tag becomes, if a word follows it
        self._open: Tag | None = None  # a span's
        self._span_text = ""

    def feed(self, text: str, final: bool = False) -> Iterator[str | SpokenSpan | ReadingPause]:
        """Text comes a character at a time. `final` ends it."""
        for value, _ in self._scanner.feed(text, final):
            if isinstance(value, Tag):
                self._line_is_blank = False
                yield from self._tag(value)
            else:
                for character in value:
                    yield from self._character(character)
        if final:
            yield from self._abandon_span()

    def _character(self, character: str) -> Iterator[str | ReadingPause]:
        if self._open:
            self._span_text += character
            if len(self._span_text) > LONGEST_SPAN:
                yield from self._abandon_span()
            return
        if self._separator == NEXT_CELL and character.isspace():
            return
        if self._in_speak and character in "\r\n":  # XML is indented freely
            if character == "\n":
                if self._line_is_blank:
                    yield pauses.PARAGRAPH
                self._line_is_blank = True
            character = " "
        self._line_is_blank = self._line_is_blank and character.isspace()
        yield from self._separated(character)
        yield character

    def _separated(self, following: str) -> Iterator[str]:
        """Keeps "one</voice><voice>two" as two words."""
        separator, previous, self._previous = self._separator, self._previous, following
        starts_word = following.isalnum() and not (
            starts_unspaced(following) or previous in OPENERS
        )
        if starts_word or separator == NEXT_CELL:
            yield from separator
        self._separator = ""

    def _tag(self, tag: Tag) -> Iterator[str | SpokenSpan | ReadingPause]:
        written = f"</{tag.name}>" if tag.closes else f"<{tag.name}>"
        pause = _pause(tag)
        if tag.name == "speak":
            self._in_speak = not tag.closes
        if self._open and tag.closes and tag.name == self._open.name:
            yield from self._end_span(self._open)
        elif SPAN_ATTRIBUTES.get(tag.name) in tag.attributes:
            yield from self._abandon_span()
            self._open = tag
            if tag.empty:
                yield from self._end_span(tag)
        elif pause and pause.explicit and self._open and self._open.name == "say-as":
            say_as = self._open  # it holds on both sides of the break
            yield from self._end_span(say_as)
            self._open = say_as
            yield pause
        elif pause:
            yield from self._abandon_span()
            self._separator = ""
            yield pause
        elif written in self._kept or tag.name == "sup":  # a power or a citation: see `spoken`
            for character in written:
                yield from self._character(character)
        elif tag.name in ("td", "th") and tag.closes:
            self._separator = NEXT_CELL
        elif tag.name not in INLINE:
            self._separator = self._separator or " "

    def _end_span(self, tag: Tag) -> Iterator[str | SpokenSpan]:
        text, attributes = self._span_text, tag.attributes
        self._open, self._span_text = None, ""
        is_ipa = attributes.get("alphabet", "ipa").lower() == "ipa"
        yield from self._separated(" " if text[:1].isspace() else "a")
        yield from " " * text[:1].isspace()
        yield SpokenSpan(
            " ".join(text.split()),
            alias=attributes.get("alias"),
            ipa=attributes.get("ph", "") if is_ipa else "",
            interpret_as=attributes.get("interpret-as", ""),
            format=attributes.get("format"),
        )
        yield from " " * text[-1:].isspace()

    def _abandon_span(self) -> Iterator[str | ReadingPause]:
        text, self._open, self._span_text = self._span_text, None, ""
        for character in text:
            yield from self._character(character)


def _pause(tag: Tag) -> ReadingPause | None:
    if tag.name != "break" or tag.closes:
        return TAG_PAUSES.get(tag.name)
    if time := TIME.fullmatch(tag.attributes.get("time", "").strip().lower()):
        seconds = float(time[1].replace(",", "."))
        if time[2] == "ms" or (not time[2] and seconds > pauses.LONGEST_BREAK):
            seconds /= 1000
    else:
        seconds = STRENGTHS.get(tag.attributes.get("strength", "").lower(), STRENGTHS["medium"])
    return ReadingPause(min(seconds, pauses.LONGEST_BREAK), explicit=True) if seconds else None
