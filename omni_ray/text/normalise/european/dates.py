"""Dates, clock times, years, centuries and ordinals."""

import re

from babel.dates import get_day_names, get_month_names

from omni_ray.text.normalise.draft import Found, Reading, Rules, ahead, any_of, behind
from omni_ray.text.normalise.european.grammar import (
    number,
    ordinal,
    vocabulary,
)
from omni_ray.text.normalise.numerals import END, ROMAN, START, roman_value, spell, year

GERMAN_MONTH = any_of([*get_month_names(locale="de").values(), "Jänner"])
GERMAN_ARTICLE = r"\b(?i:am|im|vom|zum|zur|beim|der|die|das|dem|den|des|ab|sein\w*|ihr\w*)"
DAY, MONTH = r"(?P<day>3[01]|[12]\d|0?[1-9])", r"(?P<month>1[0-2]|0?[1-9])"
HOURS = {"fr": "heure", "es": "hora", "it": "ora", "pt": "hora", "de": "Uhr"}
LAST_ORDINAL = {"fr": 1, "es": 10, "pt": 10}  # of a ruler or a century; later ones are cardinals

after_german_article = behind(GERMAN_ARTICLE)
after_until = behind(r"\bbis")
before_german_month = ahead(rf"(?:(?:bis|und|[-–]) ?(?:zum )?\d\d?\. )?{GERMAN_MONTH}")
after_year_word = behind(rf"\b(?:Jahre?|seit|bis|von|um|ab|{GERMAN_MONTH})")
before_german_noun = ahead("(?-i:[A-ZÄÖÜ])")
after_name = behind(r"(?-i:\b[A-ZÉ][^\W\dA-Z]{2,})")
after_queen = behind(r"\b(?:[EÉ]lisabeth?|Elisabetta|Isabel|Katharina|Catherine|Mar[ií]a|Guerra)")
after_heading = behind(r"\b(?:Kapitel|Teil|Band|chapitre|tome|cap[ií]t[uo]lo|parte|tomo|volume)")

RULES = Rules()


@RULES.add(rf"{START}(?P<year>\d{{4}})-{MONTH}-{DAY}{END}")
@RULES.add(rf"{START}{DAY}[./-]{MONTH}[./-](?P<year>\d{{4}}|(?<=[./]\d\d[./])\d\d){END}")
def numeric_date(found: Found) -> Reading:
    locale = found.locale
    month = get_month_names(locale=locale.cldr)[int(found["month"])]
    link = " de " if locale.language in ("es", "pt") else " "
    return link.join([_day(found), month, year(int(found["year"]), locale)])


@RULES.add(rf"{START}{DAY}\.{MONTH}(?:\.(?= [a-zäöü]|,)|(?=\.(?!\d)))")
def german_date_without_year(found: Found) -> Reading:
    if found.locale.language != "de" or not (after_german_article(found) or after_until(found)):
        return None
    return f"{_day(found)} {get_month_names(locale='de')[int(found['month'])]}"


@RULES.add(
    rf"{START}(?P<hour>[01]?\d|2[0-4])(?:(?::|\.(?=\d\d Uhr)| ?h ?)(?P<minute>[0-5]\d)|(?P<h> ?h))"
    rf"{END}(?: (?:Uhr|h|horas|heures)\b)?"
)
def time(found: Found) -> Reading:
    locale, minute = found.locale, int(found["minute"] or 0)
    if found["h"] and locale.language not in ("fr", "pt"):
        return None
    name = HOURS[locale.language]
    hour = number(str(int(found["hour"])), locale, name)
    hours = name + "s" * (int(found["hour"]) > 1)
    form = vocabulary(found).clock[bool(minute)]
    words = form.format(hour=hour, hours=hours, minute=spell(minute, locale))
    return words + " horas" * (locale.language == "es" and found[0][-1].isalpha())


@RULES.add(rf"{START}(?P<count>\d{{1,3}})\.(?= [^\W\d]| ?[-–] ?\d\d?\.)")
def german_ordinal(found: Found) -> Reading:
    is_ordinal = before_german_month(found) or (
        after_german_article(found) and before_german_noun(found)
    )
    return (
        ordinal(int(found["count"]), found)
        if found.locale.language == "de" and is_ordinal
        else None
    )


@RULES.add(
    rf"{START}(?P<count>\d{{1,4}})(?P<ending>\.?[ºª]|\.?er|re|ère|e|ème|°(?= [a-z]{{4}}))(?!\w)"
)
def marked_ordinal(found: Found) -> Reading:
    language, ending = found.locale.language, found["ending"].lstrip(".")
    if language == "de" or (ending == "°" and language == "fr"):
        return None
    words = ordinal(int(found["count"]), found, feminine=ending in ("ª", "re", "ère"))
    is_short = language == "es" and (ending == "er" or re.match(r" (?!de\b)[a-z]", found.after))
    return re.sub("(?<=primer|tercer)o$", "", words) if is_short else words


@RULES.add(
    rf"(?<![\w'’])(?P<numeral>{ROMAN})(?<=[IVX])(?P<ending>e|er|ème|\.(?= [a-zäöü]))?(?![\w'’-])"
)
def roman_numeral(found: Found) -> Reading:
    text, locale, century = found["numeral"], found.locale, vocabulary(found).century
    count, is_queen = roman_value(text), after_queen(found)
    is_century = re.search(rf"(?i){century}s? $", found.before) or century in found.after[:14]
    if text.strip("IVX") or (len(text) == 1 and not (is_century or after_name(found))):
        return None
    if found["ending"] in ("e", "ème"):
        return ordinal(count, found) if is_century or len(text) > 1 else None
    if after_heading(found) or count > LAST_ORDINAL.get(locale.language, count):
        return {"numeral": spell(count, locale)}
    if locale.language == "de":
        return (
            f"{'die' if is_queen else 'der'} {spell(count, locale, 'ordinal')}"
            if after_name(found)
            else None
        )
    return ordinal(count, found, is_queen or found.after.lower().startswith(" guerra"))


@RULES.add(rf"{START}1(?= (?P<month>[^\W\d]{{3,9}})\b)")
def first_of_a_month(found: Found) -> Reading:
    is_date = found["month"] in get_month_names(locale=found.locale.cldr).values()
    return ordinal(1, found) if is_date and found.locale.language in ("fr", "it") else None


@RULES.add(r"\b(?P<first>[^\W\d]{2,8}\.?)(?P<to> ?[-–] ?)(?P<last>[^\W\d]{2,8})\b")
def range_of_days(found: Found) -> Reading:
    full = get_day_names(locale=found.locale.cldr)
    short = get_day_names("abbreviated", locale=found.locale.cldr)
    days = {forms[day].rstrip(".").lower(): full[day] for forms in (full, short) for day in full}
    first, last = (days.get(found[end].rstrip(".").lower()) for end in ("first", "last"))
    return (
        {"first": first, "to": vocabulary(found).signs["–"], "last": last}
        if first and last
        else None
    )


@RULES.add(rf"{START}(?P<year>(?:1[1-9]|20)\d0)(?P<ending>ern?)\b")
def german_decade(found: Found) -> Reading:
    return year(int(found["year"]), found.locale) + found["ending"]


@RULES.add(rf"{START}1[1-9]\d\d{END}")
def german_year(found: Found) -> Reading:
    is_year = after_year_word(found) or not before_german_noun(found) or found[0][2:] != "00"
    return year(int(found[0]), found.locale) if is_year else None


def _day(found: Found) -> str:
    day, language = int(found["day"]), found.locale.language
    is_ordinal = language == "de" or (day == 1 and language != "es")
    return ordinal(day, found) if is_ordinal else spell(day, found.locale)
