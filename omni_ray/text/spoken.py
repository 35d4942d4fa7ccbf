"""Text normalisation for speech: drops markup and emoji, and spells out short forms."""

import html
import re
import unicodedata
from typing import NamedTuple

ABBREVIATIONS = {
    "mr.": "mister",
    "mrs.": "missus",
    "ms.": "miz",
    "dr.": "doctor",
    "prof.": "professor",
    "jr.": "junior",
    "sr.": "senior",
    "mt.": "mount",
    "vs.": "versus",
    "e.g.": "for example",
    "i.e.": "that is",
    "approx.": "approximately",
    "dept.": "department",
    "st.": "St",  # street or saint: the phonemiser guesses
    "inc.": "Inc",
    "ltd.": "limited",
}
CURRENCIES = {"$": ("dollar", "cent"), "€": ("euro", "cent"), "£": ("pound", "penny")}
SCALES = ("thousand", "million", "billion", "trillion")
SHORT_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion"}
MONTHS = "January February March April June July August September October November December"
# These are short forms only before a number, so the clause cutter looks past the space.
BEFORE_NUMBERS = {"no.": "number", "fig.": "figure", "vol.": "volume", "p.": "page"} | {
    f"{month[:3].lower()}.": month for month in MONTHS.split()
}
SYMBOLS = {
    "*": "times",
    "×": "times",
    "**": "to the power of",
    "^": "to the power of",
    "<": "less than",
    ">": "greater than",
    "<=": "at most",
    ">=": "at least",
    "!=": "is not",
}

INITIALS = re.compile(r"(?:[^\W\d_]\.){2,}|[A-HJ-Z]\.")
EDGES = re.compile(r"([(\"'“‘]*)(.*?)([)\"'”’,;:!?]*)")
MONEY = re.compile(r"([$€£])(\d+(?:,\d{3})*)(?:\.(\d+))?(\.?)")
ADDRESS = re.compile(r"https?://(?:www\.)?([\w.-]*\w)\S*?(?=[.,;:!?)]*(?:\s|$))")
# Between digits, or between spaces, these are no markup.
ARITHMETIC = re.compile(r"(?<=\d)(\*\*?|[×^<>])(?=\d)|(?<=[\w)]) (\*\*?|[×^]|[<>]=?|!=) (?=[\w(-])")
REWORDINGS = [
    (re.compile(r"(?<=\w)\^(?=\w)"), " to the power of "),
    (re.compile(r"(?<=\d)(~(?=\d)|[-–](?=[$€£]\d))"), " to "),
    (re.compile(r"(?<!\S)~(?=[$€£]?\d)"), "about "),
    (re.compile(r"(?<!\S)-(?=[$€£]\d)"), "minus "),
]
SIGNS = {"*": "×", "**": "^", "~": "–"}
SHORT_MONEY = re.compile(r"([$€£]\d[\d.]*)(bn|[kmb])\b", re.IGNORECASE)
TAGS = "a|b|br|code|div|em|h[1-6]|hr|i|img|li|ol|p|pre|span|strong|sub|sup|table|td|th|tr|u|ul"
MARKUP = [
    (re.compile(r"^\s*(?:```|~~~)\S*\s*$"), ""),  # a code fence
    (re.compile(r"^[\s|:=*_-]+$"), ""),  # a rule, also under a table's head
    (re.compile(r"^\s*(?:(?:#+|>+|[-+*•]|\[[ xX]\])\s+)+"), ""),
    (re.compile(r"\]\([^()\s]*\)"), ""),  # a link's target
    (re.compile(rf"</?(?:{TAGS})(?:\s[^<>]*=[^<>]*)?\s*/?>"), " "),
    (re.compile(r"(?<=\w)_+(?=\w)|\\"), " "),
    (re.compile(r"^\s*\||\|\s*$"), ""),
    (re.compile(r"\s*\|+"), ","),
    (re.compile(r"!(?=\[)|[*_`~\[\]]|(?<!\w)#+(?!\d)"), ""),
]
KEPT_SYMBOLS = "°©®™^"


class SpokenWord(NamedTuple):
    written: str
    spoken: str


def is_abbreviation(word: str) -> bool:
    """Whether a word's final full stop is its own."""
    word = word.lstrip("(\"'“‘*_")
    return word.lower() in ABBREVIATIONS or bool(INITIALS.fullmatch(word))


def spoken_words(clause: str, english: bool = True) -> list[SpokenWord]:
    """The words of a clause, normalised. Empty if there is nothing to say."""
    text = ADDRESS.sub(r"\1", html.unescape(clause))
    if english:
        text = ARITHMETIC.sub(lambda found: f" {SYMBOLS[found[1] or found[2]]} ", text)
        text = SHORT_MONEY.sub(lambda found: f"{found[1]} {SHORT_SCALES[found[2].lower()]}", text)
        for pattern, replacement in REWORDINGS:
            text = pattern.sub(replacement, text)
    else:  # signs that any language reads, and that the markup rules leave alone
        text = re.sub(r"(?<=\d) ?(\*\*?|~) ?(?=\d)", lambda found: SIGNS[found[1]], text)
    for pattern, replacement in MARKUP:
        text = pattern.sub(replacement, text)
    written = "".join(map(_audible, text)).split()
    if not any(character.isalnum() for word in written for character in word):
        return []
    spoken = _in_english(written) if english else written
    return [SpokenWord(*pair) for pair in zip(written, spoken, strict=True)]


def _audible(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Cf", "Me") or "\ufe00" <= character <= "\ufe0f":
        return ""  # joiners and selectors, which do not end a word
    silent = category[0] == "C" or category in ("So", "Sk") or "\u2190" <= character <= "\u21ff"
    return " " if silent and character not in KEPT_SYMBOLS else character


def _in_english(written: list[str]) -> list[str]:
    spoken, unit = [], ""
    for word, following in zip(written, [*written[1:], ""], strict=True):
        edges = EDGES.fullmatch(word)
        assert edges
        before, core, after = edges.groups()
        if unit:  # the "million" of "$2 million"
            stop = "." if core.endswith(".") else ""
            core, unit = f"{core.rstrip('.')} {unit}{stop}", ""
        elif money := MONEY.fullmatch(core):
            sign, whole, fraction, stop = money.groups()
            if not (stop or after) and following.rstrip(".,;:!?") in SCALES:
                core, unit = core[1:], f"{CURRENCIES[sign][0]}s"
            else:
                core = _amount(sign, whole, fraction) + stop
        elif core.lower() in BEFORE_NUMBERS and following[:1].isdigit():
            core = BEFORE_NUMBERS[core.lower()]
        elif INITIALS.fullmatch(core) and core.lower() not in ABBREVIATIONS:
            core = "-".join(core.upper().split(".")[:-1])
        spoken.append(before + ABBREVIATIONS.get(core.lower(), core) + after)
    return spoken


def _amount(sign: str, whole: str, fraction: str | None) -> str:
    major, minor = CURRENCIES[sign]
    if fraction and len(fraction) != 2:
        return f"{whole}.{fraction} {major}s"
    parts = [] if whole == "0" and int(fraction or 0) else [_count(whole, major)]
    if fraction and int(fraction):
        parts.append(_count(str(int(fraction)), minor))
    return " and ".join(parts)


def _count(number: str, unit: str) -> str:
    plural = "pence" if unit == "penny" else f"{unit}s"
    return f"{number} {unit if number == '1' else plural}"
