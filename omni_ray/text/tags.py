"""Finds the XML and HTML tags, entities and think blocks in a stream of text to speak."""

import html
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import regex

from omni_ray.text.reasoning import MORE_THINK_MARKS

# How far the scanner looks ahead, in characters. Markup that is longer is read as text.
LONGEST_MARKUP = 2000
CLOSER_REACH = 200  # for the closing tag that shows a doubtful one to be a tag
SSML_NAMES = "audio break emphasis lang mark p phoneme prosody s say-as speak sub token voice w"
INLINE_NAMES = "a abbr b code del em emphasis font i ins kbd mark small span strong u"
BLOCK_NAMES = (
    "article aside blockquote body details div dl figcaption figure footer header html main nav "
    "ol p paragraph pre section summary table title ul"
)
OTHER_NAMES = "br dd dt h1 h2 h3 h4 h5 h6 hr img li sentence sup tbody td th thead tr"
KNOWN_NAMES = frozenset(f"{SSML_NAMES} {INLINE_NAMES} {BLOCK_NAMES} {OTHER_NAMES}".split())

PLAIN = regex.compile(r"[^<&\[]+")
# An attribute must have a value, which keeps "x<y and z>3" as text. Editors curl quotes, and
# JSON that was encoded twice escapes them.
ATTRIBUTE = r"""
    (?P<key>[\w:.-]++) \s*+ = \s*+
    (?: ["“”] (?P<value>[^"“”<]*+) ["“”] | ['‘’] (?P<value>[^'‘’<]*+) ['‘’]
      | \\" (?P<value>[^"\\<]*+) \\"
      | (?P<value>(?:[^\s<>"“”'‘’/] | /(?!>))++) )
"""
MARKUP = regex.compile(
    rf"""
      (?P<think>\L<think_marks>)
    | (?P<entity>&(?:\#[0-9]{{1,7}} | \#[xX][0-9a-fA-F]{{1,6}} | [A-Za-z][A-Za-z0-9]{{1,31}});)
    | <(?P<closes>/)? (?P<name>[A-Za-z][A-Za-z0-9:_-]*+) (?:\s++ {ATTRIBUTE})* \s*+ (?P<empty>/)?>
    | <!\[CDATA\[ (?P<cdata>(?:(?!<!\[)(?s:.))*?) \]\]>
    | <!-- (?:(?!<!--)(?s:.))*? --> | <\?xml [^<>]*+> | <!(?i:doctype) [^<>]*+>
    """,
    regex.VERBOSE,
    think_marks=list(MORE_THINK_MARKS),
)
# Elements whose content is not for the listener.
UNSPOKEN_NAMES = frozenset(("desc", "metadata"))
HIDDEN = "\x1f"  # white space that takes no time to say


class Tag(NamedTuple):
    name: str  # in lower case
    attributes: Mapping[str, str]
    closes: bool  # </name>
    empty: bool  # <name/>


class Token(NamedTuple):
    value: str | Tag  # text has its entities decoded, and is empty for what is never read
    size: int  # in the input


class TagScanner:
    """An incremental lexer. What it finds does not depend on how the text arrives."""

    def __init__(self) -> None:
        self._held = ""
        self._closer = ""  # of the think block or unspoken element that is open
        self._previous, self._line_is_empty = " ", True  # of the text before `_held`
        self._backticks = 0  # on this line

    def feed(self, text: str, final: bool = False) -> Iterator[Token]:
        """The tokens that are now certain. With `final`, that is all the rest."""
        text, at = self._held + text, 0
        while at < len(text) and (token := self._token(text, at, final)):
            at += token.size
            if isinstance(token.value, Tag):
                self._previous = " "
            elif token.value:
                _, newline, line = token.value.replace("\r", "\n").rpartition("\n")
                was_empty = self._line_is_empty or bool(newline)
                self._line_is_empty = was_empty and not line.strip(" \t\ufeff")
                self._backticks = line.count("`") + (0 if newline else self._backticks)
                self._previous = token.value[-1]
            yield token
        self._held = text[at:]

    def _token(self, text: str, at: int, final: bool) -> Token | None:
        """The token that starts here, or None if later text will decide."""
        if self._closer:
            return self._unspoken(text, at, final)
        if plain := PLAIN.match(text, at):
            return Token(plain[0], len(plain[0]))
        end = at + LONGEST_MARKUP
        found = MARKUP.match(text, at, end, partial=not final and len(text) < end)
        if not found:
            return Token(text[at], 1)
        if found.partial:
            return None
        if self._previous == "`" and self._backticks % 2 and (found["think"] or found["name"]):
            return Token(found["name"] or found[0].strip("<[|]>"), len(found[0]))  # a mention
        if found["think"]:
            return self._think_mark(found, final)
        if found["name"]:
            return self._tag(found, final)
        return Token(html.unescape(found["entity"] or "") or found["cdata"] or "", len(found[0]))

    def _think_mark(self, found: regex.Match, final: bool) -> Token | None:
        """Within a line it may be only a mention, so there it hides nothing unless it is closed."""
        closer = MORE_THINK_MARKS[found[0]]
        opens = self._line_is_empty or _follows(closer, found, LONGEST_MARKUP, final)
        if opens is None:
            return None
        self._closer = closer if opens else ""
        return Token("", len(found[0]))

    def _unspoken(self, text: str, at: int, final: bool) -> Token | None:
        closer = self._closer
        if (start := text.find(closer, at)) >= 0:
            self._closer = ""
            return Token(Tag("think", {}, closes=True, empty=False), start + len(closer) - at)
        end = len(text) if final else len(text) - len(closer)
        return Token("", end - at) if end > at else None

    def _tag(self, found: regex.Match, final: bool) -> Token | None:
        name = found["name"]
        pairs = zip(found.captures("key"), found.captures("value"), strict=True)
        attributes = {key.lower(): html.unescape(value) for key, value in pairs}
        tag = Tag(name.lower(), attributes, bool(found["closes"]), bool(found["empty"]))
        if tag.name in UNSPOKEN_NAMES and not (tag.closes or tag.empty):
            if (is_closed := _follows(f"</{name}>", found, LONGEST_MARKUP, final)) is None:
                return None
            self._closer = f"</{name}>" if is_closed else ""
        is_bare = not (attributes or tag.closes or tag.empty or ":" in name)
        # Such as "vector<int>" and "press <Enter>".
        could_be_text = self._previous.isalnum() or name[0].isupper()
        if is_bare and could_be_text and tag.name not in KNOWN_NAMES:
            if (is_closed := _follows(f"</{name}>", found, CLOSER_REACH, final)) is None:
                return None
            if not is_closed:
                return Token(found[0], len(found[0]))
        return Token(tag, len(found[0]))


def _follows(closer: str, found: regex.Match, reach: int, final: bool) -> bool | None:
    """Whether `closer` comes so soon after a match. None if it still might."""
    end = found.end() + reach
    if found.string.find(closer, found.end(), end) >= 0:
        return True
    return False if final or len(found.string) >= end else None


def with_markup_hidden(text: str) -> str:
    """The text with `HIDDEN` for each character of its tags, comments and think blocks."""
    parts, at = [], 0
    for value, size in TagScanner().feed(text, final=True):
        parts.append(text[at : at + size] if value and isinstance(value, str) else HIDDEN * size)
        at += size
    return "".join(parts)
