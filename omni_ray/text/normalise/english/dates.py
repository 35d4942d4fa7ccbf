"""Dates, weekdays, years and decades."""

import re

from omni_ray.text.normalise.draft import Found, Reading, Rules, ahead, any_of, behind, nearby
from omni_ray.text.normalise.english.grammar import (
    DOT,
    MONTH_NAMES,
    WEEKDAYS,
    before_noun,
    before_plural,
    beside_sign,
    in_equation,
    is_attributive,
    two_digits,
)
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.numerals import END, START, letters, spell, year

MONTH_FORMS = {form: name for name in MONTH_NAMES for form in (name, name[:3], name.upper())}
MONTH_FORMS |= {name.lower(): name for name in MONTH_NAMES if name not in ("March", "May")}
MONTH_FORMS["Sept"] = "September"
MONTH_FORMS |= {
    cased: name
    for form, name in MONTH_FORMS.items()
    for cased in (form.upper(), form.lower())
    if len(form) < len(name) and cased not in ("mar", "dec")
}
DAY_FORMS = {form: name for name in WEEKDAYS for form in (name, name[:3])}
DAY_FORMS |= {"Tues": "Tuesday", "Weds": "Wednesday", "Thur": "Thursday", "Thurs": "Thursday"}
MONTH, WEEKDAY = any_of(MONTH_FORMS), any_of(DAY_FORMS)
DAY = r"(?:3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?"
DAYS = rf"(?P<day>{DAY})(?:(?P<to> ?[-–] ?| (?:to|and|or|through|&) )(?P<last>{DAY}))?"
YEAR = r"(?:1\d|20|21)\d\d"
ERA = r"(?:B\.?C\.?E|B\.?C|A\.?D|C\.?E)"

after_the = behind(r"\bthe")
after_date_word = behind(
    rf"\b(?:on|by|due|until|till|since|from|before|after|dated?|through|"
    rf"born|deadline|as of|effective|{WEEKDAY})(?: is)?[.,:]?"
)
about_events = nearby(
    r"appointment|(?:re)?scheduled|booked|meeting|deliver\w+|ship(?:s|ped)|arriv\w+|"
    r"start(?:s|ed|ing)|begins|ends|open(?:s|ed)|close[sd]|expires|renews|birthday"
)
about_expiry = nearby(r"exp|expir\w+|valid")
before_measure = ahead(r"(?:of|cups?|inch\w*|tsp|tbsp|miles?|pounds?|lbs?|hours?|an?)\b")
after_year_word = behind(
    r"\b(?:in|since|until|till|circa|c\.|ca\.|during|before|after|"
    r"year(?: is| was)?|born|died|est\.|"
    rf"early|late|mid|pre|post|spring|summer|autumn|fall|winter|"
    rf"(?:class|battle|war|act|fire|{MONTH}) of|"
    rf"FY|Q[1-4]|©|{MONTH}(?: {DAY})?|AD)[.,-]?(?: {YEAR}(?:,|,? and|,? or| to| ?[-–]))*"
)
after_count_word = behind(
    r"\b(?:about|approximately|roughly|nearly|almost|over|than|only|exactly|least|most|up to|plus|"
    r"minus|times|equals|has|have|had|are|were|seats|holds|sold|costs?|scored?|(?:total|sum|answer|result|score|count|"
    r"population|balance|number|value|rating)(?: is| was| of|:)?|page|(?:divided|multiplied) by)"
)
about_periods = nearby(r"from|between|by|around|year|century|dates?|built|founded|born|died")
after_owner = behind(r"\b(?:the|a|its|their|our|his|her|my|your)|'s")
beside_date = nearby("(?-i:Mon|Tues?|Wed|Thu|Thurs|Fri|Sat|Sun|Feb|Aug|Sept?|Oct|Nov|Dec)")
before_digit, after_digit = ahead(rf"[,/]? ?(?:\d|(?-i:{MONTH}|{WEEKDAY})\b)"), behind(r"\d[a-z]*")
after_age_word = behind(
    r"\b(?:the|my|your|his|her|their|our|early|late|mid|low|high|upper|and|to)-?"
)

RULES = Rules()
DECADES = Rules()  # before units, as "the 90s" are no seconds
YEARS = Rules()


@RULES.add(rf"{START}(?P<date>\d{{4}}([-/.])\d\d?\2\d\d?)(?:(?P<t>T)(?=\d\d:)|{END}(?!-\d\b))")
def iso_date(found: Found) -> Reading:
    years, month, day = re.findall(r"\d+", found["date"])
    words = date(found.locale, int(month), int(day), years, after_the(found))
    return {"date": words, "t": "at"} if words else None


@RULES.add(rf"{START}(?<!\d-)(?P<a>\d\d?)([-/.])(?P<b>\d\d?)\2(?P<year>{YEAR}|(?<=/)\d\d){END}")
def numeric_date(found: Found) -> Reading:
    return _in_local_order(found, found["a"], found["b"], found["year"])


@RULES.add(rf"{START}(?P<first>\d\d?/\d\d?) ?(?:[-–]|to) ?(?P<last>\d\d?/\d\d?){END}")
def range_of_short_dates(found: Found) -> Reading:
    ends = {end: found[end].split("/") for end in ("first", "last")}
    are_fractions = all(int(a) < int(b) and int(b) in (2, 3, 4, 8, 16) for a, b in ends.values())
    words = {end: _in_local_order(found, a, b) or "" for end, (a, b) in ends.items()}
    return None if are_fractions or in_equation(found) or not all(words.values()) else words


@RULES.add(rf"{START}(?P<a>\d\d?)/(?P<b>\d\d?|{YEAR}){END}")
def short_date(found: Found) -> Reading:
    month, is_padded = int(found["a"]), "0" in (found["a"][0], found["b"][0])
    if found[0] == "9/11":
        return "nine eleven"
    if 0 < month <= 12 and (len(found["b"]) == 4 or (len(found[0]) == 5 and about_expiry(found))):
        is_fraction = found["b"] == "1000" or in_equation(found)
        return None if is_fraction else date(found.locale, month, None, found["b"])
    is_fraction = before_measure(found) or (found[0] in ("1/2", "1/3", "2/3") and not is_padded)
    if len(found["b"]) > 2 or found[0] == "24/7" or is_fraction:
        return None
    could_count = before_noun(found) or (month < int(found["b"]) and found["b"] in ("4", "8"))
    is_date = is_padded or after_date_word(found) or (about_events(found) and not could_count)
    return _in_local_order(found, found["a"], found["b"]) if is_date else None


@RULES.add(
    rf"{START}{DAYS}(?P<of> of |[ -])(?P<month>{MONTH}\b{DOT})"
    rf"(?! {DAY}\b)(?:(?P<dash>-)(?=\d{{4}}))?"
)
def day_and_month(found: Found) -> Reading:
    article = "" if after_the(found) else "the "
    return {
        "day": article + _day(found["day"], found.locale),
        **_last_day(found, "the "),
        **({"of": "", "dash": ""} if found["of"] == "-" else {}),
        "month": "of " * (found["of"] != " of ") + MONTH_FORMS[found["month"].rstrip(".")],
    }


@RULES.add(rf"\b(?P<month>{MONTH}\b\.?) {DAYS}{END}(?!%| ?[ap]\.?m\b)")
def month_and_day(found: Found) -> Reading:
    name = MONTH_FORMS[found["month"].rstrip(".")]
    if found["month"] == f"{name}.":  # the end of a sentence
        return None
    article = "the " if found.locale.british else ""
    day = article + _day(found["day"], found.locale)
    return {"month": name, "day": day, **_last_day(found, article)}


@RULES.add(
    rf"\b(?P<first>(?:(?i:{WEEKDAY})|{MONTH})\.?)(?P<to> ?[-–—~] ?| to | through )"
    rf"(?P<last>(?:(?i:{WEEKDAY})|{MONTH})\b{DOT})"
)
def range_of_names(found: Found) -> Reading:
    names = DAY_FORMS | MONTH_FORMS
    if found["first"] in ("sat", "sun", "wed") and " " in found["to"]:
        return None  # "she sat through Monday"
    ends = {group: names[found[group].rstrip(".").title()] for group in ("first", "last")}
    return ends if found["to"].strip().isalpha() else {**ends, "to": "to"}


@RULES.add(r"\bM ?[-–] ?F\b(?!-)")
def working_week(found: Found) -> Reading:
    return "Monday to Friday"


@RULES.add(rf"\b(?P<name>{WEEKDAY}|{MONTH})\b{DOT}")
def short_name(found: Found) -> Reading:
    name = (DAY_FORMS | MONTH_FORMS)[found["name"]]
    is_also_a_word = found["name"] in ("Sat", "Sun", "Wed", "Mon", "Jan", "Mar", "Jun", "Apr")
    if name == found["name"].title() or not (found["name"].istitle() or before_digit(found)):
        return None
    is_dated = before_digit(found) or (beside_date(found) and not after_the(found))
    return name if is_dated or not is_also_a_word else None


@DECADES.add(rf"(?<![\w.,])(?P<tick>['’‘])?(?P<number>{YEAR}(?<=0)|\d0)['’]?s\b")
def decade(found: Found) -> Reading:
    is_cued = (
        found["tick"] or after_age_word(found) or (before_noun(found) and not is_attributive(found))
    )
    if len(found["number"]) == 2 and not is_cued:
        return None
    words = year(int(found["number"]), found.locale)
    return re.sub("y$", "ie", words) + "s"


@YEARS.add(rf"\b(?P<name>FY|Q[1-4]-?)(?P<year>{YEAR})\b")
def fiscal_year(found: Found) -> Reading:
    return {"year": year(int(found["year"]), found.locale)}


@YEARS.add(r"(?<![\w'‘])['’](?P<number>\d\d)(?![\w'’])")
def short_year(found: Found) -> Reading:
    return two_digits(found["number"], found.locale) or None


@YEARS.add(rf"{START}(?P<number>\d{{1,4}}) ?(?P<era>{ERA}\b{DOT})|\b(?P<ad>A\.?D\.?)(?= \d)")
def year_of_an_era(found: Found) -> Reading:
    era = letters((found["era"] or found["ad"]).replace(".", ""), found.locale)
    return {"number": year(int(found["number"] or 0), found.locale), "era": era, "ad": era}


@YEARS.add(
    rf"{START}(?P<first>{YEAR})(?:(?P<to>[-–/]| [-–] )(?P<last>{YEAR}|\d\d|present))?{END}"
    rf"(?!%|-[a-z]+\b(?<!-era))"
)
def years(found: Found) -> Reading:
    first, last, locale = int(found["first"]), found["last"], found.locale
    if not _is_year(found, first):
        return None
    if len(last) == 2 and 0 < int(last) <= min(12, first % 100):
        return date(locale, int(last), None, found["first"])
    words = last if last in ("", "present") else _year(last, locale)
    return {"first": year(first, locale), "to": "to", "last": words}


def date(locale: Locale, month: int, day: int | None, years: str, has_the: bool = False) -> str:
    """A date in the locale's order, or "" if there is no such month or day."""
    if not (0 < month <= 12 and (day is None or 0 < day <= 31)):
        return ""
    words = MONTH_NAMES[month - 1]
    if day:
        ordinal = spell(day, locale, "ordinal")
        words = (
            f"{'the ' * (not has_the)}{ordinal} of {words}"
            if locale.british
            else f"{words} {ordinal}"
        )
    return f"{words}{',' * bool(day)} {_year(years, locale)}" if years else words


def _in_local_order(found: Found, first: str, second: str, years: str = "") -> str | None:
    month, day = int(first), int(second)
    if (found.locale.british or month > 12) and day <= 12:
        month, day = day, month
    return date(found.locale, month, day, years, after_the(found)) or None


def _is_year(found: Found, number: int) -> bool:
    is_round, is_recent = number % 50 == 0, 1900 <= number < 2050
    if beside_sign(found) or re.search(r"\b\d{2,3}[-–]$", found.before):
        return False
    if before_plural(found):
        is_cued = after_year_word(found) or (is_recent and after_owner(found))
        return not is_round and (is_cued or (number // 50 == 40 and not after_count_word(found)))
    if after_year_word(found):
        return True
    if after_count_word(found):
        return False
    return number < 2100 and (is_recent or not is_round or about_periods(found))


def _year(text: str, locale: Locale) -> str:
    return year(int(text), locale) if len(text) > 2 else two_digits(text, locale) or "two thousand"


def _day(text: str, locale: Locale) -> str:
    return spell(int(text.rstrip("stndrh")), locale, "ordinal")


def _last_day(found: Found, article: str) -> dict[str, str]:
    if not found["last"]:
        return {}
    link = {"-": "to", "–": "to", "&": "and"}.get(found["to"].strip(), found["to"])
    return {"to": link, "last": article + _day(found["last"], found.locale)}
