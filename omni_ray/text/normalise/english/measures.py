"""Quantities: units, rates, heights and dimensions."""

import re
from decimal import Decimal

from omni_ray.text.normalise.draft import (
    Found,
    Reading,
    Rules,
    ahead,
    any_of,
    behind,
    nearby,
    table,
)
from omni_ray.text.normalise.english.grammar import (
    AMOUNT,
    DOT,
    NUMBER,
    amount,
    before_noun,
    before_plural,
    describing,
    fraction_parts,
    in_equation,
    in_pairs,
    is_attributive,
    number,
    part_of,
)
from omni_ray.text.normalise.english.money import SHORT_SCALES
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.numerals import END, START
from omni_ray.text.normalise.units import UNITS, unit_words

CLDR_UNITS = UNITS | table("""
    mi: length-mile; yd yds: length-yard; ft ′: length-foot; in ″: length-inch;
    kms: length-kilometer; sqft sq.ft ft² ft2: area-square-foot; sqm sq.m: area-square-meter;
    sqmi sq.mi mi²: area-square-mile; sqkm sq.km: area-square-kilometer;
    sqin sq.in in²: area-square-inch; cuft cu.ft ft³: volume-cubic-foot; lb lbs: mass-pound;
    oz: mass-ounce; floz fl.oz: volume-fluid-ounce; kgs: mass-kilogram; mcg: mass-microgram;
    tsp: volume-teaspoon; tbsp Tbsp: volume-tablespoon; qt: volume-quart; hr hrs: duration-hour;
    mins: duration-minute; sec secs: duration-second; d: duration-day; wk wks: duration-week;
    mo mos: duration-month; yr yrs: duration-year; kn kt kts: speed-knot;
    kph kmh: speed-kilometer-per-hour; C: temperature-celsius; F: temperature-fahrenheit;
    cal Cal: energy-calorie; J: energy-joule; N: force-newton; Pa: pressure-pascal;
    atm: pressure-atmosphere; MP: graphics-megapixel; hp: power-horsepower; deg: angle-degree;
    cc: volume-cubic-centimeter
""")
# Those that CLDR lacks, or names as no one does. "(s)" marks where the plural's ending goes.
OWN_UNITS = table("""
    %: percent; ‰: per mille; rpm RPM: revolution(s) per minute; bpm BPM: beat(s) per minute;
    fps FPS: frame(s) per second; mpg MPG: mile(s) per gallon; psi PSI: pound(s) per square inch;
    ppm: part(s) per million; dpi: dot(s) per inch; wpm: word(s) per minute; dB: decibel(s);
    kbps Kbps: kilobit(s) per second; Mbps: megabit(s) per second; Gbps: gigabit(s) per second;
    KiB: kibibyte(s); MiB: mebibyte(s); GiB: gibibyte(s); TiB: tebibyte(s); A: amp(s);
    mA: milliamp(s); mAh: milliamp hour(s); Ah: amp hour(s); Wh: watt hour(s); gal: gallon(s);
    MWh: megawatt hour(s); GWh: gigawatt hour(s); TWh: terawatt hour(s); kV: kilovolt(s);
    mV: millivolt(s); Nm: newton meter(s); mol: mole(s); mmol: millimole(s); t: tonne(s);
    IU: international unit(s); pt pts: point(s); pcs: piece(s); bps: basis point(s); K: kelvin;
    st: stone; kΩ: kiloohm(s); µF μF: microfarad(s)
""")
SYMBOL = any_of([*CLDR_UNITS, *OWN_UNITS])
UNIT = rf"(?:(?:sq|cu|fl)\.? (?:ft|mi?|km|in|oz)|° [CF]|{SYMBOL})"
PER = (
    "second|minute|hour|day|night|week|month|quarter|year|person|head|user|seat|unit|item|piece|"
    "share|gallon|lit(?:er|re)|pound|kilo|ton|mile|barrel|ounce|serving|dozen|word|page|visit|token"
)

about_heat = nearby(
    r"oven|bake|preheat|temperatures?|fever|degrees|heat|highs?|lows?|outside|boils?|freezes?|melts?"
)
about_current = nearby(r"current|fuse|breaker|circuit|charg\w+|draws?|amps?|\d+ ?V|rated")
after_label = behind(
    r"\b(?:seat|row|gate|room|flat|apt\.?|apartment|unit|suite|platform|figure|fig\.|table|section|exit|route|class|size)"
)
before_size = ahead(r"(?:[x×,;)]|by\b|(?:long|wide|tall|high|deep|thick|of)\b|\.(?: |$)|$)")
before_sized_thing = ahead(rf"[\d.x× ]+(?:(?-i:{SYMBOL})(?!\w)|\"|(?!is|was|and|or)[a-z]{{3}})")
before_seconds, after_hours = ahead(r"\d+ ?s\b"), behind(r"\d ?h")
after_open_quote = behind(r"(?:^|\s)[\"“][^\"”]*")
after_quantity = behind(rf"\d ?(?:{SYMBOL}|[kxMB]|[a-z]{{3,}})?\.?")

RULES = Rules()


@RULES.add(
    rf"{START}(?P<feet>\d{{1,2}} ?['’′]) ?(?P<inches>(?:1[01]|\d)(?:\.\d)?)"
    rf"(?P<mark>[\"”″]|''|(?!\w))"
)
def height(found: Found) -> Reading:
    feet = number(found["feet"].rstrip(" '’′"), found.locale)
    return {"feet": f"{feet} foot", "inches": number(found["inches"], found.locale), "mark": ""}


@RULES.add(
    r"(?P<degrees>\d{1,3}(?:\.\d+)?)° ?(?:(?P<minutes>\d\d?)['′] ?"
    r"(?:(?P<seconds>\d\d?(?:\.\d+)?)[\"″] ?)?)?(?P<side>[NSEW])\b"
)
def coordinate(found: Found) -> Reading:
    parts = [name for name in ("degrees", "minutes", "seconds") if found[name]]
    side = {"N": "north", "S": "south", "E": "east", "W": "west"}[found["side"]]
    return " ".join([*(f"{number(found[name], found.locale)} {name}" for name in parts), side])


@RULES.add(rf"{START}(?P<width>\d{{3,4}}) ?(?P<by>[x×]) ?(?P<height>\d{{3,4}}){END}")
def resolution(found: Found) -> Reading:
    if in_equation(found):
        return None
    sides = {side: in_pairs(found[side], found.locale) for side in ("width", "height")}
    return {**sides, "by": "by"}


@RULES.add(r"(?<=[\d\"″′'mtn]) ?[x×] ?(?=\d)")
def dimensions(found: Found) -> Reading:
    if not re.search(r"\d ?(?:[\"″′']|[cm]?m|ft|in)?$", found.before):
        return None
    is_size = found[0] == "x" or before_sized_thing(found) or not found.before[-1].isdigit()
    return "by" if is_size and not in_equation(found) else "times"


@RULES.add(rf"{START}(?P<amount>{NUMBER})(?P<scale>bn|mn|[kKMBm])(?![\w/²³])")
def short_scale(found: Found) -> Reading:
    scale, words = found["scale"], number(found["amount"], found.locale)
    if after_label(found) or (scale == "m" and not before_plural(found)):
        return None
    is_name = scale == "K" and found["amount"] in ("4", "5", "8", "10") and not before_plural(found)
    if found[0] in ("401k", "401K", "3M") and not before_plural(found):
        return f"{in_pairs(found['amount'], found.locale)} {scale.upper()}"
    if scale == "B" and "." not in found[0] and not (before_plural(found) or before_noun(found)):
        return None
    return f"{words} {'K' if is_name else SHORT_SCALES[scale.lower()]}"


@RULES.add(
    rf"{START}(?P<amount>{AMOUNT})(?P<scale> (?:m|b|tr)illion)?(?P<gap>[ -]?)"
    rf"(?P<unit>(?:{UNIT}(?:(?<![^\W_])|(?![\w'’&]))|[\"”]){DOT})"
)
def measure(found: Found) -> Reading:
    symbol, locale = re.sub(r"\.$| ", "", found["unit"]), found.locale
    if symbol in '"”':
        symbol = "" if found["gap"] or after_open_quote(found) else "″"
    if symbol == "m" and (before_seconds(found) or after_hours(found)):
        symbol = "min"
    if not symbol or not _is_unit(symbol, found):
        return None
    one, many = (_name(symbol, count, locale) for count in (1, 2))
    parts = fraction_parts(found["amount"])
    if parts and not parts[0] and symbol != "%":
        if parts[1] > parts[2]:
            return None
        if not is_attributive(found) and found["gap"] != "-":
            words, name = part_of(found["amount"], one, locale)
            return {"amount": words, "unit": name}
    is_one = found["amount"] == "1" and not found["scale"]
    is_singular = is_one or found["gap"] == "-" or (is_attributive(found) and "per" not in one)
    read, name = (describing, one) if is_singular else (amount, many)
    has_stop = found["unit"][-1] == "." and found.after[1:2].isdigit() and symbol in UNITS
    return {"amount": read(found["amount"], locale), "unit": name + "." * has_stop}


@RULES.add(
    rf"(?<=\S)(?P<slash> ?/ ?|(?<= )per )(?:(?P<unit>{UNIT}(?!\w){DOT})|(?:{PER})\b)"
    rf"|\bper (?P<named>{UNIT}(?!\w){DOT})"
)
def rate(found: Found) -> Reading:
    symbol = re.sub(r"\.$| ", "", found["unit"] or found["named"])
    is_rate = after_quantity(found) or re.search(r"[a-z]s$|/\w+$", found.before)
    if found["slash"] and not is_rate:
        return None
    if len(symbol) == 1 and symbol not in "hsLlgmd":
        return None
    name = _name(symbol, 1, found.locale) if symbol else ""
    return {"slash": "per", "unit": name, "named": name}


@RULES.add(
    r"(?<![\w/])(?:km/h|m/s|km|kg|cm|mg|mph|mmHg|kWh|lbs|°[CF])(?![\w/])|(?<=degrees )[CF]\b"
)
def lone_unit(found: Found) -> Reading:
    return _name(found[0], 2, found.locale).removeprefix("degrees " * (len(found[0]) == 1))


def _is_unit(symbol: str, found: Found) -> bool:
    """Whether a symbol that is also a word or a label is a unit here."""
    if (
        len(symbol) == 1
        and symbol.isalpha()
        and (after_label(found) or found.after[:2] in ("-s", "-S"))
    ):
        return False
    if symbol == "in":
        return found["gap"] != " " or found["unit"] == "in." or before_size(found)
    if symbol in "CF":
        return about_heat(found) or (len(found["amount"]) > 1 and not before_noun(found))
    if symbol == "A":
        return about_current(found)
    if symbol == "st":
        return found["gap"] == " " or not found["amount"].endswith("1")
    if symbol in "dNJtKs" and len(symbol) == 1:
        is_spaced = found["gap"] == " "
        return (is_spaced if symbol != "s" else True) and not in_equation(found)
    return True


def _name(symbol: str, count: int, locale: Locale) -> str:
    if symbol in OWN_UNITS:
        return OWN_UNITS[symbol].replace("(s)", "s" * (count != 1))
    unit = CLDR_UNITS.get(symbol) or CLDR_UNITS.get(symbol.replace(".", ""))
    return unit_words(unit, Decimal(count), locale)[1] if unit else symbol
