"""SSML's say-as: reads a text as the kind of thing that its author says it is."""

import re
import unicodedata

from omni_ray.text.normalise.english import codes, dates, grammar, times, web
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.numerals import (
    LONGEST,
    ROMAN,
    digits,
    letters,
    roman_value,
    spell,
    year,
)

SPELT = ("characters", "character", "spell-out", "verbatim", "letters", "digits", "number_digit")
EXTENSION = re.compile(r",? ?(?:x|ext\.?|extension) ?(?=\d)", re.IGNORECASE)
COMPACT_DATE = re.compile(r"(?P<y>[12]\d{3}|\?{4})(?P<m>[01]\d|\?\?)(?P<d>[0-3]\d|\?\?)")


def reworded(text: str, kind: str, form: str, locale: Locale) -> str:
    """Words, or a written form that the ordinary rules read as that kind."""
    kind = kind.removeprefix("vxml:")
    if kind in ("expletive", "bleep"):
        return "beep"
    if re.fullmatch(ROMAN, text) and kind in ("cardinal", "number", "ordinal"):
        text = str(roman_value(text))
    if kind == "number" and form in ("ordinal", "digits", "telephone"):
        kind = form
    if locale.language == "en":
        return _in_english(text, kind, form, locale) or text
    if kind in (*SPELT, "telephone"):
        return ", ".join(" ".join(group.upper()) for group in re.findall(r"[^\W_]+|\+", text))
    if kind == "date" and len(fields := _fields(text, form, locale)) == 3:
        return f"{fields['y']}-{fields['m']:0>2}-{fields['d']:0>2}"
    return text


def _in_english(text: str, kind: str, form: str, locale: Locale) -> str:
    plain = text.replace(",", "")
    if kind in SPELT:
        return ", ".join(_spelt(word, locale) for word in text.split())
    if kind in ("cardinal", "number") and re.fullmatch(rf"-?{grammar.NUMBER}", text):
        unpadded = re.sub(r"^-?0*(?=\d)|^-", "", text)
        return "minus " * text.startswith("-") + grammar.number(unpadded, locale)
    if kind == "ordinal" and plain.isdecimal() and len(plain) <= LONGEST:
        return spell(int(plain), locale, "ordinal")
    if kind == "fraction" and re.fullmatch(grammar.FRACTION, mixed := text.replace("+", " ")):
        return grammar.amount(mixed, locale)
    if kind in ("telephone", "phone"):
        lines = EXTENSION.split(text)
        if not re.search("[A-Za-z]", "".join(lines)):
            return ", extension ".join(codes.telephone(line, locale) for line in lines)
    if kind == "date":
        return _date(_fields(text, form, locale), locale)
    if kind in ("time", "duration"):
        return _time(text, kind == "duration" or form == "ms", locale)
    return ""


def _spelt(word: str, locale: Locale) -> str:
    def read(run: str) -> str:
        if run.isdecimal():
            return digits(run, locale)
        if run.isalpha():
            return letters(run, locale)
        return web.MARKS.get(run) or unicodedata.name(run[0], "").lower()

    return " ".join(map(read, re.findall(r"\d+|[A-Za-z]+|\S", word)))


def _fields(text: str, form: str, locale: Locale) -> dict[str, str]:
    """A date's numbers by "y", "m" and "d", ordered by a format such as "dmy" or "yyyymmdd"."""
    if form in ("", "ymd", "yyyymmdd") and (compact := COMPACT_DATE.fullmatch(text)):
        return {name: part for name, part in compact.groupdict().items() if "?" not in part}
    runs = [run[0] for run in re.finditer("y+|m+|d+", form)]
    parts = re.findall(r"\d+", text)
    if len(runs) > 1 and text.isdecimal() and len(text) == len(form):
        parts = [text[run.start() : run.end()] for run in re.finditer("y+|m+|d+", form)]
    local = "mdy" if locale.language == "en" and not locale.british else "dmy"
    order = [run[0] for run in runs] or list("ymd" if text[:4].isdecimal() else local)[: len(parts)]
    if (
        len(order) != len(parts)
        or re.search(r"[^\W\d]|\d{9}", text)
        or any(len(it) > 4 for it in parts)
    ):
        return {}
    return dict(zip(order, parts, strict=True))


def _date(fields: dict[str, str], locale: Locale) -> str:
    if "m" in fields:
        day = int(fields["d"]) if "d" in fields else None
        return dates.date(locale, int(fields["m"]), day, fields.get("y", ""))
    if "d" in fields:
        return spell(int(fields["d"]), locale, "ordinal")
    return year(int(fields["y"]), locale) if fields else ""


def _time(text: str, is_duration: bool, locale: Locale) -> str:
    if re.fullmatch(r"\d\d?'\d\d?\"?", text) or (
        is_duration and re.fullmatch(r"\d\d?(:\d\d){1,2}", text)
    ):
        return times.duration([int(part) for part in re.findall(r"\d+", text)], "", locale)
    if found := re.fullmatch(r"(\d\d?)[:.]?(\d\d)(:\d\d)?", text):
        return times.clock(f"{found[1]}:{found[2]}{found[3] or ''}", locale)
    return ""
