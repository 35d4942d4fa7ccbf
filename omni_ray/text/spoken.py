"""Text normalisation for speech: what is said for each written word, by `normalise/`'s rules."""

import html
import re
import unicodedata
from collections.abc import Iterator

from omni_ray.text.normalise import keypad, latex
from omni_ray.text.normalise.cuts import is_abbreviation, joins
from omni_ray.text.normalise.draft import ClauseDraft, SpokenWord
from omni_ray.text.normalise.english import web
from omni_ray.text.normalise.english.words import BEFORE_NUMBERS
from omni_ray.text.normalise.foreign import sayable
from omni_ray.text.normalise.languages import RULES, rules_for
from omni_ray.text.normalise.locales import COMMON_WORDS, Locale, guess_locale, parse_locale
from omni_ray.text.normalise.markup import without_citations, without_markup
from omni_ray.text.normalise.say_as import reworded

__all__ = [
    "AUTO",
    "BEFORE_NUMBERS",
    "SpokenWord",
    "guess_locale",
    "is_abbreviation",
    "joins",
    "say_as",
    "spoken_words",
    "warm_up",
]

AUTO = "auto"  # the locale of a talker that speaks whatever language it is given
CONTEXT = 200
# A longer text is read in pieces, which keeps the cost linear whatever the patterns do.
PIECE = re.compile(r"(?s).{1,600}(?:\s|\Z)|.{600}")
ADDRESS = re.compile(r"https?://(?:www\.)?([\w.-]*\w)(?>\([^()\s]*\)|\S)*?(?=[.,;:!?)]*(?:\s|$))")
SIGNS = {"*": "×", "**": "^", "~": "–"}  # as any language reads them
NEVER_SAID = re.compile(r"[\[\]*`~\\]|(?<=A)-(?=[-.,;:!?)])")
# As a Chinese or Japanese keyboard types them. Its punctuation stays, except within a number.
FULL_WIDTH = re.compile(
    r"[０-９Ａ-Ｚａ-ｚ＄％＋＝＃＠＆]|(?<=\d)[．：／－～＊](?=\d)|(?<=[０-９])，(?=[０-９]{3}(?!\d))"
)
EVERY_FORM = "On 2027-03-04 at 3:07, 2 km cost $4.50, 3 € or 5 CHF; Ω Я 字 é."


def spoken_words(
    clause: str,
    english: bool = True,
    *,
    locale: str | None = None,
    normalise: bool = True,
    context: str = "",
) -> list[SpokenWord]:
    """Each written word of a clause, with what is said for it. Empty if there is nothing to say.

    `locale` is the voice's, or AUTO, and wins over `english`. With neither, or without `normalise`,
    only markup, citations and emoji go. `context` is the text before the clause.
    """
    context = context[-CONTEXT:]
    chosen = _chosen(locale or ("en" if english else None), f"{context} {clause}")
    words = list(_words(clause, chosen if normalise else None, context))
    if chosen and normalise and locale != AUTO:
        words = [SpokenWord(word.written, sayable(word.spoken, chosen)) for word in words]
    return words if any(it.isalnum() for word in words for it in word.spoken) else []


def say_as(
    text: str, interpret_as: str, format: str | None = None, locale: str | None = None
) -> str:
    """The words for the content of an SSML say-as. An unknown kind gets the ordinary reading."""
    text = " ".join(text.split())
    if chosen := _chosen(locale or "en", text):
        text = reworded(text, interpret_as.strip().lower(), (format or "").lower(), chosen)
    return " ".join(word.spoken for word in spoken_words(text, locale=locale) if word.spoken)


def warm_up(locale: str | None) -> None:
    """Loads a locale's data, which would otherwise delay its first request."""
    for name in [*COMMON_WORDS, "zh", "ja", "ko", "ru"] if locale == AUTO else [locale]:
        spoken_words(EVERY_FORM, locale=name)


def _chosen(name: str | None, text: str) -> Locale | None:
    name = guess_locale(text) if name == AUTO else name
    return parse_locale(name) if name else None


def _words(text: str, locale: Locale | None, context: str) -> Iterator[SpokenWord]:
    for piece in map(html.unescape, PIECE.findall(text)):
        narrow, at = _half_width(piece) if locale else piece, 0
        for written, spoken in _read(narrow, locale, _half_width(context)):
            if narrow != piece and (start := narrow.find(written, at)) >= 0:
                at = start + len(written)
                written = piece[start:at]
            yield SpokenWord(written, NEVER_SAID.sub("", spoken))
        context = piece[-CONTEXT:]


def _half_width(text: str) -> str:
    """The text with each character in its place, so that words can be traced back."""
    return FULL_WIDTH.sub(lambda it: unicodedata.normalize("NFKC", it[0]), text)


def _read(text: str, locale: Locale | None, context: str) -> list[SpokenWord]:
    before = " ".join(re.sub("[*_`]", "", context).split())
    draft = ClauseDraft(text, locale or Locale(""), before and f"{before} ")
    if locale:  # these need signs that would go as markup
        draft.apply([*latex.RULES, *keypad.RULES])
    draft.text = without_citations(draft.text, before)
    if locale and locale.language == "en":
        draft.apply(web.ADDRESSES)
    draft.text = without_markup(ADDRESS.sub(r"\1", draft.text))
    if not (locale and locale.language in RULES):
        draft.text = re.sub(r"(?<=\d) ?(\*\*?|~) ?(?=\d)", lambda it: SIGNS[it[1]], draft.text)
    if locale:
        draft.apply(rules_for(locale))
    return draft.words()
