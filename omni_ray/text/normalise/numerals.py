"""Numbers as words, by CLDR's spell-out rules."""

import re
from functools import cache

from unicode_rbnf import RbnfEngine

from omni_ray.text.normalise.locales import Locale

LONGEST = 15  # more digits than this are read one by one
START, END = r"(?<!\w)(?<!\d[.,:/])", r"(?!\w|[.,:/]\d)"  # of a number that stands alone
VULGAR = "[¼-¾⅐-⅞]"
ROMAN = r"(?=[MDCLXVI])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})"
ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
HUNDRED = re.compile(r"hundred (?!thousand|\w+illion)")


def spell(number: int, locale: Locale, form: str = "numbering") -> str:
    """`form` names a CLDR rule set, such as "ordinal" or "cardinal-feminine"."""
    parts = _engine(locale).iter_format_number(number, f"spellout-{form}")
    words = "".join(parts).replace("\xad", "")
    if not locale.british or "year" in form:
        return words
    if number > 1000 and 0 < number % 1000 < 100:
        head, last = words.rsplit(" ", 1)
        words = f"{head} and {last}"
    return HUNDRED.sub("hundred and ", words)


def whole(text: str, locale: Locale, form: str = "numbering") -> str:
    """A run of digits as one number, unless it is too long or starts with a zero."""
    is_code = len(text) > LONGEST or (len(text) > 1 and text[0] == "0")
    return digits(text, locale) if is_code else spell(int(text), locale, form)


def digits(text: str, locale: Locale) -> str:
    """Each digit by itself, with a pause between groups."""
    names = _digit_names(locale)
    groups = re.findall(r"\d+", text)
    return ", ".join(" ".join(names[int(digit)] for digit in group) for group in groups)


def year(number: int, locale: Locale) -> str:
    if locale.language == "en" and not 2000 <= number < 2010:
        return spell(number, locale, "numbering-year")
    return spell(number, locale, "numbering-year" if locale.language == "de" else "numbering")


def letters(text: str, locale: Locale) -> str:
    """Each letter by its name. Espeak reads an English A as the article, but not before a "-"."""
    spelt = "-".join(text.upper())
    if locale.language != "en":
        return spelt.replace("-", " ")
    return re.sub("(?<=-)A-", "A- ", spelt) + "-" * spelt.endswith("A")


def roman_value(numeral: str) -> int:
    values = [ROMAN_VALUES[letter] for letter in numeral.upper()]
    following = [*values[1:], 0]
    return sum(-it if it < next_ else it for it, next_ in zip(values, following, strict=True))


@cache
def _digit_names(locale: Locale) -> list[str]:
    return [spell(digit, locale) for digit in range(10)]


def _engine(locale: Locale) -> RbnfEngine:
    return _load("pt_PT" if (locale.language, locale.region) == ("pt", "PT") else locale.language)


_load = cache(RbnfEngine.for_language)
