"""Numbers in the five languages: decimal marks, and agreement with the noun that they count."""

import re
from decimal import Decimal

from omni_ray.text.normalise.draft import Found, behind
from omni_ray.text.normalise.european.vocabulary import VOCABULARIES, LocalWords
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.numerals import digits, spell, whole

NUMBER = r"(?:\d{1,3}(?:[., ]\d{3}){1,5}(?!\d)(?:[.,]\d++)?|\d++(?:[.,]\d++)?)"

in_german_dative = behind(
    r"\b(?:am|im|vom|zum|zur|beim|dem|den|des|seit|ab|bis|in der|von der)(?: \d+\.(?: und|,|-))?"
)


def vocabulary(found: Found) -> LocalWords:
    return VOCABULARIES[found.locale.language]


def split_number(text: str, locale: Locale) -> tuple[str, str, str]:
    """A match of NUMBER as its whole part's digits, its decimal mark and its decimals."""
    head, mark, tail = re.split(r"([., ])(?=\d+$)|$", text, maxsplit=1)
    own_mark = locale.cldr.number_symbols["latn"]["decimal"] if locale.cldr else ","
    if len(tail) == 3 and (mark != own_mark or mark in head) and (head != "0" or mark == " "):
        return re.sub(r"\D", "", text), "", ""
    return re.sub(r"\D", "", head), mark or "", tail


def value(text: str, locale: Locale) -> Decimal:
    """Enough of a number to choose a plural form by."""
    integer, _, decimals = split_number(text, locale)
    return Decimal(f"{integer[-9:]}.{decimals[:3]}")


def number(text: str, locale: Locale, noun: str = "") -> str:
    """Reads a match of NUMBER. `noun` is the singular of what it counts."""
    words = VOCABULARIES[locale.language]
    integer, mark, decimals = split_number(text, locale)
    if decimals:
        one_by_one = locale.language == "de" or len(decimals) > 2
        tail = digits(decimals, locale) if one_by_one else whole(decimals, locale)
        return f"{whole(integer, locale)} {words.signs[mark]} {tail}"
    gender = "feminine" if re.match(words.feminine, noun) else "masculine"
    return whole(integer, locale, f"cardinal-{gender}" if noun else "numbering")


def ordinal(count: int, found: Found, feminine: bool = False) -> str:
    if found.locale.language != "de":
        return spell(count, found.locale, "ordinal-feminine" if feminine else "ordinal-masculine")
    has_article = re.search(r"(?i)\b(?:der|die|das) $", found.before)
    form = "ordinal-n" if in_german_dative(found) else "ordinal" if has_article else "ordinal-r"
    return spell(count, found.locale, form)


def inflected(forms: str, count: Decimal | int, locale: Locale) -> str:
    """One of "singular plural"."""
    is_one = locale.cldr.plural_form(count) == "one" if locale.cldr else count == 1
    return forms.split()[not is_one]
