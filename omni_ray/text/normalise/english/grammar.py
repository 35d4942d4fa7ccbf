"""What several families of English rules share: amounts, and the words around a number."""

import re
import unicodedata

from babel.dates import get_day_names, get_month_names

from omni_ray.text.normalise.draft import Found, ahead, behind
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.numerals import VULGAR, digits, spell, whole

MONTH_NAMES = list(get_month_names(locale="en").values())
WEEKDAYS = list(get_day_names(locale="en").values())
ZONES = "(?:[ECMP][SD]?T|UTC|GMT|BST|CES?T|IST|JST|AE[SD]T)"
# After a short form's full stop, these go on with the sentence though they have a capital.
CONTINUATIONS = "|".join(
    [*WEEKDAYS, *MONTH_NAMES, ZONES, "Eastern|Central|Pacific|[NS][EW]|Apt|Suite"]
)
# And these start a new one, though a name could stand there.
NEW_SENTENCE = (
    r"(?:The|Then|It|He|She|We|They|You|I|There|This|That|A|And|But|If|In|So|His|Her|Turn|Take|Go|"
    r"Please|Call|Our|My|Your)(?![\w.])"
)
# A short form's own full stop. One that also ends the sentence is left in the text.
DOT = rf"(?:\.(?=[,;:/–-]|\)? (?:[^A-Z\"“]|(?:{CONTINUATIONS})\b)))?"

NUMBER = r"(?:(?:\d{1,3}(?:,\d{2,3}){0,6},\d{3}(?!\d)|\d++)(?:\.\d++)?|(?<![.)])\.\d++)"
FRACTION = (
    rf"(?:(?:\d{{1,3}} ?)?{VULGAR}|(?:\d{{1,3}}[ -](?=\d\d?[/⁄]\d\d?\b))?\d{{1,3}}[/⁄]\d{{1,4}})"
)
AMOUNT = rf"(?:{FRACTION}|{NUMBER})"
SIGN = r"[=+×÷*^<>≤≥≠≈−]"

NOT_NOUNS = (
    "a|an|the|and|or|but|so|of|in|on|at|to|by|for|from|with|as|is|was|has|are|were|does|had|will|"
    "would|can|per|than|that|this|these|those|it|its|his|hers|us|i|we|you|he|she|they|if|when|"
    "which|each|ago|away|apart|long|wide|high|tall|deep|thick|later|earlier|more|less|off|left|"
    "over|under|into|up|down|out|back|north|south|east|west|plus|minus|versus|vs|thus|perhaps|"
    "always|across|towards|unless|onwards|before|after|today|yesterday|tomorrow|now|outside|"
    "seems|looks|marks|brings|remains|begins|starts|ends|means|says|shows|comes|equals|gives"
)
_RANGE_TAIL = r"(?:(?:[-–]|to |or |and ) ?[\d,]+ ?)?"
before_plural = ahead(
    rf"{_RANGE_TAIL}(?!(?:{NOT_NOUNS})\b)(?-i:[a-z]{{2,}}(?<![su])s|people|men|women|children|feet|"
    r"staff|police|sheep|fish|million|billion|thousand|percent|more|square|[kmc]?[mgl]|ft|mi|rpm)\b"
)
before_noun = ahead(rf"(?<= )(?!(?:{NOT_NOUNS})\b)[a-z]{{2}}")
_after_determiner = behind(
    rf"\b(?:an?(?: (?!(?:{NOT_NOUNS}|further|mere|good)\b)[a-z]+(?<!ed))?"
    rf"|the|this|each|every|one|two|three|four|my|our|your|its|their)"
)
_before_sign, _after_sign = ahead(SIGN), behind(SIGN)
_before_equals = ahead(r"[-\d\s.,()/x+×÷*^−]{0,40}(?:[=≈]|equals|\) ?[/*×÷+^]|\d ?[+×÷*] ?\d)")
_after_question = behind(
    rf"(?:{SIGN}|\b(?:what is|what's|calculate|compute|solve|evaluate|simplify))[-\d\s.()/x]*"
)


def in_equation(found: Found) -> bool:
    return _before_equals(found) or _after_question(found) or _before_sign(found)


def beside_sign(found: Found) -> bool:
    return _before_sign(found) or _after_sign(found)


def is_attributive(found: Found) -> bool:
    """Whether a quantity describes the next word, and so is singular: "a 5 km run"."""
    return _after_determiner(found) and before_noun(found)


def number(text: str, locale: Locale) -> str:
    """Reads a match of NUMBER."""
    integer, _, decimals = text.replace(",", "").partition(".")
    words = whole(integer, locale) if integer else ""
    return f"{words} point {digits(decimals, locale)}".strip() if decimals else words


def amount(text: str, locale: Locale) -> str:
    """Reads a match of AMOUNT."""
    parts = fraction_parts(text)
    if not parts:
        return number(text, locale)
    integer, top, bottom = parts
    if bottom < 2 or (bottom > 20 and bottom not in (32, 64, 100, 1000)):
        words = f"{spell(top, locale)} over {spell(bottom, locale)}"
    else:
        name = {2: "half", 4: "quarter"}.get(bottom) or spell(bottom, locale, "ordinal")
        name = name.removeprefix("one ") + "s" * (top != 1)
        single = "an" if bottom in (8, 11, 18) else "a"
        count = single if integer and top == 1 else spell(top, locale)
        words = f"{count} {name.replace('halfs', 'halves')}"
    return f"{whole(integer, locale)} and {words}" if integer else words


def fraction_parts(text: str) -> tuple[str, int, int] | None:
    """A fraction's whole part as written, its numerator and its denominator."""
    plain = re.sub(VULGAR, lambda found: f" {unicodedata.normalize('NFKC', found[0])}", text)
    if not re.search("[/⁄]", plain):
        return None
    *integer, top, bottom = re.findall(r"\d+", plain)
    return "".join(integer), int(top), int(bottom)


def describing(text: str, locale: Locale) -> str:
    """An amount before the noun that it describes: "a quarter inch gap"."""
    return re.sub(r"^one (?=half|quarter)|(?<=quarter)s$", "", amount(text, locale))


def part_of(text: str, unit: str, locale: Locale) -> tuple[str, str]:
    """The words for a fraction below one and for its unit: "half", "a cup"."""
    article = "an" if re.match("[aeio]|hour", unit) else "a"
    words = amount(text, locale)
    return ("half", f"{article} {unit}") if words == "one half" else (words, f"of {article} {unit}")


def in_pairs(text: str, locale: Locale) -> str:
    """As people say a room or a house number: "two thirty-seven", "twelve oh five"."""
    if len(text) not in (3, 4) or text[0] == "0" or text.endswith("000"):
        return whole(text, locale) if len(text) < 5 else digits(text, locale)
    return f"{spell(int(text[:-2]), locale)} {two_digits(text[-2:], locale) or 'hundred'}"


def two_digits(text: str, locale: Locale) -> str:
    """The minutes of a time, or the end of a year: "oh seven". Two zeros give nothing."""
    value = int(text)
    return ("oh " * (value < 10) + spell(value, locale)) if value else ""
