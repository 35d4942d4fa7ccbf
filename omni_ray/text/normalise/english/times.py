"""Clock times, and the other forms with a colon: durations, ratios and verses."""

import re

from omni_ray.text.normalise.draft import Found, Reading, Rules, ahead, behind, nearby
from omni_ray.text.normalise.english.grammar import DOT, ZONES, number, two_digits
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.numerals import END, START, letters, spell

BOOKS = (
    "Genesis|Exodus|Leviticus|Numbers|Deuteronomy|Joshua|Judges|Ruth|Samuel|Kings|Chronicles|Ezra|"
    "Nehemiah|Esther|Job|Psalms?|Proverbs|Ecclesiastes|Isaiah|Jeremiah|Lamentations|Ezekiel|Daniel|"
    "Hosea|Amos|Jonah|Micah|Zechariah|Malachi|Matthew|Mark|Luke|John|Acts|Romans|Corinthians|"
    "Galatians|Ephesians|Philippians|Colossians|Thessalonians|Timothy|Titus|Hebrews|James|Peter|"
    "Revelation|Quran|Surah"
)
HALF = r"(?:[ap]\.? ?m|[AP]\.?M)\b"

about_ratios = nearby(r"ratios?|odds|scale|mix\w*|dilut\w+|split|score|won|lost|aspect|proportion")
about_durations = nearby(
    r"lap|pace|runtime|running time|duration|lasts?|lasted|took|record|elapsed|marathon|long"
)
after_clock_word = behind(r"\b(?:at|by|until|till|from|since|before|after|around|now|time is|it's)")
after_in = behind(r"\b(?:in|of|for)")
before_clock_word = ahead(rf"(?:o['’]clock|noon|midnight|{HALF})")
before_zone = ahead(rf"(?-i:{ZONES}|Z)\b")
in_range_of_halves = ahead(rf"(?:[-–]|to|and) ?\d\d?(?::\d\d)? ?{HALF}")

RULES = Rules()


@RULES.add(rf"\b(?P<zone>{ZONES})(?:(?P<sign>[-+−])(?P<offset>\d\d?(?::\d\d)?))?\b")
def time_zone(found: Found) -> Reading:
    if not found["sign"] and not re.search(r"(?i)(?:\d|m\.?|noon|night) \(?$", found.before):
        return None
    return {
        "zone": letters(found["zone"], found.locale),
        "sign": "plus" if found["sign"] == "+" else "minus",
        "offset": clock(found["offset"] or "0", found.locale, bare=True),
    }


@RULES.add(
    rf"(?:{START}(?P<part>[123]) )?\b(?:{BOOKS}) (?P<verse>\d{{1,3}}:\d{{1,3}}){END}(?! ?{HALF})"
)
def verse(found: Found) -> Reading:
    words = " ".join(spell(int(part), found.locale) for part in found["verse"].split(":"))
    return {"part": spell(int(found["part"] or 1), found.locale, "ordinal"), "verse": words}


@RULES.add(
    rf"{START}(?P<time>(?:1[0-2]|0?\d)(?:[:.][0-5]\d(?::[0-5]\d)?)?|1[0-2][0-5]\d(?=[ap]m)|"
    rf"[1-9][0-5]\d(?=[ap]m)) ?(?P<half>{HALF}{DOT})"
)
def twelve_hour_time(found: Found) -> Reading:
    text = re.sub(r"^(\d\d?)(\d\d)$", r"\1:\2", found["time"])
    half = letters(found["half"][0] + "m", found.locale)
    return {"time": clock(text, found.locale, bare=True), "half": half}


@RULES.add(rf"{START}(?P<time>(?:1[0-2]|[1-9])(?::[0-5]\d)?)(?P<half>[ap])\b")
def time_with_one_letter(found: Found) -> Reading:
    """Such as "9a-5p" and "2:30p". Alone, "5p" is money and "9a" a label."""
    opens = found["half"] == "a" and re.match(r" ?(?:[-–]|to) ?[\d:]+p\b", found.after)
    closes = found["half"] == "p" and re.search(r"\da ?(?:[-–]|to) ?$", found.before)
    return twelve_hour_time(found) if ":" in found[0] or opens or closes else None


@RULES.add(rf"{START}(?:(?P<h>\d\d?)h)?(?P<m>\d\d?)m(?:in)?(?:(?P<s>\d\d?)s)?\b")
def compact_duration(found: Found) -> Reading:
    """Such as "2h30m" and "4m10s"."""
    if not (found["h"] or found["s"]):
        return None
    return duration([int(found[part] or 0) for part in "hms"], "", found.locale)


@RULES.add(
    rf"{START}(?P<parts>\d{{1,3}}(?::[0-5]\d){{1,2}})(?P<split>\.\d{{1,3}})?(?:(?P<z>Z)\b|{END})"
)
def time_or_duration(found: Found) -> Reading:
    parts, locale = [int(part) for part in found["parts"].split(":")], found.locale
    is_clock = after_clock_word(found) or before_zone(found) or found.before.endswith("T")
    is_ratio = found[0] in ("16:10", "50:50") or about_ratios(found)
    if is_ratio and len(parts) == 2 and not is_clock and not found[0].partition(":")[2] < "1":
        return None
    is_timed = found["split"] or about_durations(found) or (len(parts) == 3 and found[0][1] == ":")
    if parts[0] > 24 or (not is_clock and (is_timed or (len(parts) == 3 and after_in(found)))):
        if len(parts) == 3 or parts[0] > 24 or found["split"] or found[0][0] == "0":
            return duration(parts, found["split"], locale)
        return clock(found["parts"], locale, bare=bool(parts[1]))  # hours or minutes: it fits both
    bare = before_clock_word(found) or in_range_of_halves(found)
    return clock(found["parts"], locale, bare) + " U-T-C" * bool(found["z"])


@RULES.add(
    r"(?<![\w.])(?P<hour>[01]\d|2[0-3])"
    r"(?:(?P<minute>[0-5]\d) (?P<unit>hours|hrs)\b|h(?P<late>[0-5]\d)\b)"
)
def military_time(found: Found) -> Reading:
    if not (found["late"] or found[0][0] == "0" or after_clock_word(found)):
        return None
    hour = two_digits(found["hour"], found.locale) or "zero"
    minutes = two_digits(found["minute"] or found["late"], found.locale) or "hundred"
    if found["late"]:
        return f"{hour} {minutes}"
    return {"hour": hour, "minute": minutes, "unit": "hours"}


@RULES.add(
    rf"(?:(?<=\bat )|(?<=until ))(?:[01]?\d|2[0-3])\.[0-5][05]{END}(?=[.,;?!)]|$| (?:on|and|to)\b)"
)
def british_time(found: Found) -> Reading:
    return clock(found[0], found.locale) if found.locale.british else None


@RULES.add(rf"{START}\d{{1,6}}(?:\.\d{{1,3}})?(?::\d{{1,6}}){{1,3}}{END}")
def ratio(found: Found) -> Reading:
    if found[0] == "1:1" and not about_ratios(found):
        return "one on one"
    return " to ".join(number(part, found.locale) for part in found[0].split(":"))


def clock(text: str, locale: Locale, bare: bool = False) -> str:
    """A time of day. If `bare`, a full hour is its number alone, as before "p.m."."""
    hours, minutes, seconds = [*re.split("[:.]", text), "0", "0"][:3]
    hour, words = spell(int(hours), locale), two_digits(minutes, locale)
    if not (words or bare):
        hour, words = ("midnight", "") if int(hours) % 24 == 0 else (hour, "o'clock")
        words = "hundred" if words and int(hours) > 12 else words
    tail = f" and {_count(int(seconds), 'second', locale)}" if int(seconds) else ""
    return f"{hour} {words}".strip() + tail


def duration(parts: list[int], split: str, locale: Locale) -> str:
    """Minutes and seconds, or hours too. `split` is the seconds' decimals, with their point."""
    names = ("hour", "minute", "second")[-len(parts) :]
    counts = [_count(n, name, locale) for n, name in zip(parts, names, strict=True) if n]
    if split:
        counts[len(counts) - bool(parts[-1]) :] = [
            f"{number(f'{parts[-1]}{split}', locale)} seconds"
        ]
    *first, last = counts or ["zero seconds"]
    return f"{', '.join(first)} and {last}" if first else last


def _count(count: int, name: str, locale: Locale) -> str:
    return f"{spell(count, locale)} {name}{'s' * (count != 1)}"
