"""Prices, units, fractions, phone numbers, signs and plain numbers."""

import re
import unicodedata

from babel.numbers import get_currency_name

from omni_ray.text.normalise.draft import Found, Reading, Rules, any_of, table
from omni_ray.text.normalise.european.grammar import (
    NUMBER,
    inflected,
    number,
    split_number,
    value,
    vocabulary,
)
from omni_ray.text.normalise.european.vocabulary import VOCABULARIES
from omni_ray.text.normalise.locales import COMMON_WORDS
from omni_ray.text.normalise.numerals import END, START, VULGAR, digits, spell, whole
from omni_ray.text.normalise.units import CURRENCIES, UNITS, unit_words

SAME_SIGNS = table("* x: ×; **: ^; -: −; /: ÷")
LOCAL_UNITS = UNITS | table("ko Ko: digital-kilobyte; Mo: digital-megabyte; Go: digital-gigabyte")
SCALE = any_of(form for words in VOCABULARIES.values() for form in words.scales)
ABBREVIATION = "|".join(
    re.escape(form).replace(r"\.", r"\. ?", form.count(".") - 1)
    for form in sorted(
        {it for words in VOCABULARIES.values() for it in words.abbreviations},
        key=lambda it: (-len(it), it),
    )
)
CURRENCY = any_of(CURRENCIES)
IS = "(?: (?:ist|lautet|est|es|è|é))?(?: le| el| o)? ?:? "  # between a code and its name
WITH_CENTS = {"EUR", "USD", "BRL", "MXN", "CAD", "CHF", "GBP"}

PHONES = Rules()
RULES = Rules()


@PHONES.add(rf"{START}(?:\+\d{{1,3}}|\(0?\d{{2,4}}\)|0\d{{1,4}})(?:[ ./-]?\d{{1,8}}+){{1,6}}{END}")
def phone_number(found: Found) -> Reading:
    groups = re.findall(r"\d+", found[0])
    if len("".join(groups)) < 9:
        return None
    return (f"{vocabulary(found).signs['+']} " if found[0][0] == "+" else "") + _code(found)


@PHONES.add(rf"{START}\d{{3,}}+(?:[ -]\d{{2,}}+)*{END}")
def code(found: Found) -> Reading:
    cue = rf"(?i)\b(?:{vocabulary(found).phone_words}){IS}$"
    return _code(found) if re.search(cue, found.before) else None


@RULES.add(
    rf"{START}(?P<amount>{NUMBER})(?:,[-–])?(?: ?(?P<scale>{SCALE}))? ?"
    rf"(?P<currency>{CURRENCY}|Euro|euros?)(?!\w)"
)
@RULES.add(
    rf"(?<!\w)(?P<currency>{CURRENCY}) ?(?P<amount>{NUMBER})(?: ?(?P<scale>{SCALE}|mil)(?!\w))?"
)
def price(found: Found) -> Reading:
    locale, words = found.locale, vocabulary(found)
    is_peso = found["currency"] == "$" and locale.language == "es" and locale.region in ("MX", "AR")
    iso = "MXN" if is_peso else CURRENCIES.get(found["currency"], "EUR")
    own = words.money.get(iso if is_peso or found["currency"] != "$" else "$")
    one, many = own.split() if own else (get_currency_name(iso, n, locale.cldr) for n in (1, 2))
    integer, _, decimals = split_number(found["amount"], locale)
    count = value(found["amount"], locale)
    if found["scale"] or (integer.endswith("000000") and not decimals):
        forms = words.scales.get(found["scale"])
        scale = inflected(forms, count, locale) if forms else found["scale"]
        name = f"{words.of * (scale != 'mil')} {many}".replace(
            "de euro", "d'euro" if locale.language == "fr" else "de euro"
        )
        return f"{number(found['amount'], locale, forms or one)} {scale} {name}"
    if decimals and (len(decimals) != 2 or iso not in WITH_CENTS):
        return f"{number(found['amount'], locale)} {many}"
    said = f"{number(integer, locale, one)} {one if integer == '1' else many}"
    if not (cents := int(decimals or 0)):
        return said
    small = f"{number(str(cents), locale, 'cent')} {inflected(words.cents, cents, locale)}"
    if integer == "0":
        return small
    link = {"es": "con ", "it": "e "}.get(locale.language, "")
    return (
        f"{said} e {small}" if locale.language == "pt" else f"{said} {link}{spell(cents, locale)}"
    )


@RULES.add(rf"{START}(?P<amount>{NUMBER}) ?(?P<unit>{any_of(LOCAL_UNITS)})(?![\w'’])")
def measure(found: Found) -> Reading:
    unit, locale = LOCAL_UNITS[found["unit"]], found.locale
    one = unit_words(unit, value("1", locale), locale)[1]
    name = unit_words(unit, value(found["amount"], locale), locale)[1]
    return {"amount": number(found["amount"], locale, one), "unit": name}


@RULES.add(rf"(?<=[^\w\s])(?P<slash>/)(?:(?P<unit>{any_of(UNITS)})\b|(?=[^\W\d]{{3}}))")
def rate(found: Found) -> Reading:
    unit, locale = UNITS.get(found["unit"]), found.locale
    name = unit_words(unit, value("1", locale), locale)[1] if unit else ""
    return {"slash": vocabulary(found).signs["/"], "unit": name}


@RULES.add(rf"{START}(?:\d[/⁄](?:[2-9]|10)|{VULGAR}){END}")
def fraction(found: Found) -> Reading:
    top, bottom = map(int, re.findall(r"\d+", unicodedata.normalize("NFKC", found[0])))
    locale, forms = found.locale, vocabulary(found).fractions.get(str(bottom))
    if top >= bottom:
        return None
    if bottom == 2 and (noun := _next_noun(found)) and not found.before[-2:-1].isdigit():
        return vocabulary(found).half[bool(re.match(vocabulary(found).feminine, noun))]
    if not forms and locale.language == "de":
        forms = f"{spell(bottom, locale, 'ordinal')}l " * 2
    elif not forms:
        one = spell(bottom, locale, "ordinal-masculine")
        forms = f"{one} {one[:-1] + 'i' if locale.language == 'it' else one + 's'}"
    return f"{number(str(top), locale, 'x')} {inflected(forms, top, locale)}"


@RULES.add(r"\*\*|[-–−+×*÷=^%~<>:]|(?<=\d )[x/](?= \d)")
def sign(found: Found) -> Reading:
    signs, before, after = vocabulary(found).signs, found.before, found.after
    follows, leads = (
        re.search(r"\d(?: ?(?:Uhr|[h%€.]))? ?$", before),
        re.match(r" ?[$€£]?\d", after),
    )
    if found[0] in "-–~" and follows and leads and not re.match(r"[\d\s+*×-]*=", after):
        return signs["–"]
    if found[0] in "-–":
        is_negative = before[-1:] in " (" and after[:1].isdigit()
        return signs["−"] if is_negative or (follows and leads) else None
    if found[0] == ":" and not (before[-1:].isdigit() and after[:1].isdigit()):
        return None
    return signs[SAME_SIGNS.get(found[0], found[0])]


@RULES.add(rf"(?<![\w.])(?:{ABBREVIATION})(?![^\W\d])")
def abbreviation(found: Found) -> Reading:
    return vocabulary(found).abbreviations.get(found[0].replace(" ", ""))


@RULES.add(rf"{START}{NUMBER}{END}")
def plain_number(found: Found) -> Reading:
    """Before a noun, a number agrees with it, as far as the noun's ending tells."""
    is_label = found.locale.language == "de" and re.search(r"\w [A-Z]\w+ $", found.before)
    return number(found[0], found.locale, "" if is_label else _next_noun(found))


def _next_noun(found: Found) -> str:
    language = found.locale.language
    noun = re.match(r" ([A-ZÄÖÜ]\w+)" if language == "de" else r" ([^\W\d]{3,}?)s?\b", found.after)
    return noun[1] if noun and noun[0].strip() not in COMMON_WORDS[language] else ""


def _code(found: Found) -> str:
    """Digit by digit, but in French a pair is a number."""
    in_pairs = found.locale.language == "fr"
    groups = re.findall(r"\d+", found[0])
    return ", ".join(
        (whole if in_pairs and len(it) == 2 else digits)(it, found.locale) for it in groups
    )
