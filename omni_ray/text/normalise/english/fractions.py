"""Fractions, and the other pairs with a slash: ratings, steps and "24/7"."""

from omni_ray.text.normalise.draft import (
    Found,
    Reading,
    Rules,
    ahead,
    behind,
    nearby,
)
from omni_ray.text.normalise.english.grammar import (
    FRACTION,
    amount,
    describing,
    fraction_parts,
    in_equation,
    is_attributive,
    part_of,
)
from omni_ray.text.normalise.numerals import END, START, spell

PLURAL_MEASURES = "cup|teaspoon|tablespoon|pound|ounce|mile|inch|hour|gallon|pint|acre|lit(?:er|re)"
about_scores = nearby(r"rat(?:ed?|ing)|scored?|got|gave|give|stars?|marks?|grade|correct|pain")
about_pressure = nearby(r"pressure|BP|mmHg")
before_described = ahead(r"-[a-z]|(?:an?|the|price)\b")
after_step = behind(r"\b(?:step|page|part|slide|question|day|round)")

RULES = Rules()


@RULES.add(rf"{START}\d\d?\.\d\d?(?P<slash>/)(?:5|10|100){END}")
def rating(found: Found) -> Reading:
    return None if in_equation(found) else {"slash": "out of"}


@RULES.add(
    rf"{START}(?P<amount>{FRACTION}(?:st|nd|rd|th)?s?){END}"
    rf"(?: (?P<unit>(?:{PLURAL_MEASURES})\b))?"
)
def fraction(found: Found) -> Reading:
    parts, locale = fraction_parts(found["amount"]), found.locale
    assert parts
    integer, top, bottom = parts
    if not integer and "/" in found[0] and (link := _not_a_fraction(found, top, bottom)):
        return {"amount": link.join(spell(part, locale) for part in (top, bottom))}
    if found["unit"] and not integer and not is_attributive(found):
        words, name = part_of(found["amount"], found["unit"], locale)
        return {"amount": words, "unit": name}
    plural = found["unit"] + ("es" if found["unit"] == "inch" else "s")
    unit = {"unit": plural} if integer and not is_attributive(found) else {}
    read = describing if is_attributive(found) or before_described(found) else amount
    return {"amount": read(found["amount"], locale), **unit}


def _not_a_fraction(found: Found, top: int, bottom: int) -> str:
    """What is said for the slash between two numbers that are no fraction, or ""."""
    if in_equation(found):
        return " divided by " if top >= bottom else ""
    if (top, bottom) in ((24, 7), (20, 20)) or (top + bottom == 100 and top % 5 == 0):
        return " "
    if after_step(found):
        return " of "
    if top <= bottom and bottom >= 5 and about_scores(found) and not found.after.startswith(" of"):
        return " out of "
    if top == bottom:
        return " out of "
    if top > bottom and (bottom > 10 or about_pressure(found)):
        return " over "
    return " divided by " if top > max(bottom, 11) else ""
