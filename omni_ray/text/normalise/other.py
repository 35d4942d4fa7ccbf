"""The rules for any other language: CLDR's names around digits, which the voice itself reads."""

import datetime
import re
from decimal import Decimal

from babel.dates import format_date
from babel.numbers import get_currency_name

from omni_ray.text.normalise.draft import Found, Reading, Rules, any_of
from omni_ray.text.normalise.units import CURRENCY_SIGNS, UNITS, unit_words

NUMBER = (
    r"(?<![\d.,])(?P<amount>\d{1,3}(?:[., ]\d{3}){1,4}(?:[.,]\d\d?)?"
    r"|\d{1,12}(?:[.,]\d{1,6})?)(?![.,]?\d)"
)
SIGN = rf"(?P<sign>{any_of(sign for sign in CURRENCY_SIGNS if not sign[0].isalpha())})"
# One letter may well be a word of the language.
SYMBOL = any_of(symbol for symbol in UNITS if len(symbol) > 1 or not symbol.isalpha())

RULES = Rules()


@RULES.add(r"(?<!\d)\d{4}-\d\d-\d\d(?!\d)")
def iso_date(found: Found) -> Reading:
    try:
        day = datetime.date.fromisoformat(found[0])
    except ValueError:
        return None
    words = format_date(day, "long", found.locale.cldr)
    # A full stop would end the sentence, and espeak would spell the short form of "year".
    return re.sub(r"\s\w\.$|\.", "", words) if _is_translated(words, "M0", "M1") else None


@RULES.add(r"(?<![\w+])\+\d{1,3}(?:[ -]\(?\d{1,8}\)?){2,5}(?!\d)")
def phone_number(found: Found) -> Reading:
    return "+ " + ", ".join(" ".join(group) for group in re.findall(r"\d+", found[0]))


@RULES.add(rf"{NUMBER} ?{SIGN}")
@RULES.add(rf"{SIGN} ?{NUMBER}(?![A-Za-z万億亿만억]| (?:mil|mln|млн|млрд|тыс))")
def price(found: Found) -> Reading:
    code = CURRENCY_SIGNS[found["sign"]]
    name = get_currency_name(code, _count(found), found.locale.cldr)
    return f"{found['amount']} {name}" if name != code else None


@RULES.add(rf"{NUMBER} ?(?P<unit>{SYMBOL})(?![A-Za-zÀ-ɏ\d/])")
def measure(found: Found) -> Reading:
    before, after = unit_words(UNITS[found["unit"]], _count(found), found.locale)
    if not _is_translated(before + after, UNITS[found["unit"]]):
        return None
    return {"amount": f"{before} {found['amount']}", "unit": after}


def _count(found: Found) -> Decimal:
    return Decimal(re.sub(r"[., ](?=\d{3})", "", found["amount"]).replace(",", "."))


def _is_translated(words: str, *fallbacks: str) -> bool:
    """Where CLDR has no name, Babel gives a code."""
    return not any(code in words for code in fallbacks)
