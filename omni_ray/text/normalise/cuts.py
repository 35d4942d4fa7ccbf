"""Tells the clause cutter where a cut would change how the text is read."""

import re

from omni_ray.text.normalise.draft import WINDOW, any_of
from omni_ray.text.normalise.english.addresses import STREETS, is_street
from omni_ray.text.normalise.english.dates import DAY_FORMS, MONTH, MONTH_FORMS, WEEKDAY
from omni_ray.text.normalise.english.grammar import CONTINUATIONS, NEW_SENTENCE
from omni_ray.text.normalise.english.measures import UNIT
from omni_ray.text.normalise.english.words import (
    ABBREVIATIONS,
    BEFORE_NAMES,
    BEFORE_NUMBERS,
    INITIALS,
    LETTER_LABEL,
    TRAILING,
)
from omni_ray.text.normalise.european.dates import GERMAN_ARTICLE, GERMAN_MONTH
from omni_ray.text.normalise.european.vocabulary import VOCABULARIES
from omni_ray.text.normalise.units import CURRENCIES

LONGEST_WORD = 20
OPENERS = "(\"'“‘*_"
# A formula or a citation that has begun and not ended. "$5m" is a price, and "$2x" a formula.
UNCLOSED = re.compile(
    r"\\\((?:(?!\\\)).)*$|\\\[(?:(?!\\\]).)*$|\[(?:\d|\^|cit|source)[^\[\]]{0,30}$|【[^】]{0,80}$"
    r"|(?<![^\s(])\$\$?(?![A-Z]{3})(?:[A-Za-z\\(|{-]|\d+(?:[an-z\\^]| ?[-+=\\] ?[A-Za-z\\]))"
    r"(?!.* [a-z]{2,} [a-z]{2})[^$\n]*$"
    r"|\\[a-z]+\{[^{}]*$"
)
CLOSED = re.compile(r"[.,!?;:…—。！？，、；：؟।،]\W*$|[.!?]_+$")
SHORT_NAMES = {form for form, name in (DAY_FORMS | MONTH_FORMS).items() if len(form) < len(name)}
MAY_END_A_SENTENCE = re.compile(
    rf"(?:\d ?(?:[ap]\.?m|[AP]\.M|{UNIT}(?<=[a-z]{{2}})|sq|fl|cu|B\.C|A\.D|B\.C\.E)"
    rf"|\b(?:{any_of(SHORT_NAMES)}|(?i:{any_of(form[:-1] for form in TRAILING)})|et al))\.$"
)
GOES_ON = re.compile(rf"[a-z\d(&–-]|(?:{CONTINUATIONS})\b")
DATE_SO_FAR = re.compile(rf"(?:{MONTH}\.? \d\d?(?:st|nd|rd|th)?|\b(?:Sat|Sun|Wed|Mon)),$")
IS_READ_WITH_NEIGHBOURS = re.compile(
    rf"[\d¼-¾⅐-⅞$€£¥=+×*/<>^&–-]|\b(?:{MONTH}|{WEEKDAY}|[IVX]+|{any_of(STREETS)})\b"
)
NUMBER_SO_FAR = re.compile(r"\d：$|[０-９]，$")  # these marks have no space after them
LABELLED_LETTER = re.compile(rf"{LETTER_LABEL} [A-Z]\.$")
FOREIGN_SHORT_FORMS = {form for words in VOCABULARIES.values() for form in words.abbreviations}
FOREIGN_SHORT_FORMS |= {"z.", "d.", "u.", "h.", "ej."}
GERMAN_ORDINAL = re.compile(rf"(?<!I )(?:{GERMAN_ARTICLE} \d{{1,3}})\.$")


def is_abbreviation(word: str) -> bool:
    """Whether a word's final full stop is its own."""
    word = word.lstrip(OPENERS)
    return word.lower() in ABBREVIATIONS | TRAILING or bool(INITIALS.fullmatch(word))


def joins(before: str, after: str) -> bool | None:
    """Whether the text on the two sides of a cut must be read together.

    None means that more of `after` is needed, which is never more than its first word.
    """
    if "\n" in before[len(before.rstrip()) :] + after[: len(after) - len(after.lstrip())]:
        return False
    before, coming = before.rstrip(), after.lstrip()
    if UNCLOSED.search(before):
        return True
    before = before[-WINDOW:]
    word = "".join(before.split()[-1:]).lstrip(OPENERS)
    first = coming[:1] or None
    whole_word = re.match(rf"\w{{{LONGEST_WORD}}}|\w*\W", coming)
    if NUMBER_SO_FAR.search(word):
        return first and first.isdigit()
    if word.endswith(","):
        return first and first.isalnum() if DATE_SO_FAR.search(before) else False
    if not word.endswith("."):
        if CLOSED.search(word):
            return False
        if IS_READ_WITH_NEIGHBOURS.search(" ".join(before.split()[-4:])):
            return True
        return whole_word and bool(IS_READ_WITH_NEIGHBOURS.search(whole_word[0]))
    if word[:-1] in STREETS:
        start = before[: -len(word)]
        if not is_street(start, word[:-1], ""):
            return is_abbreviation(word)
        if not whole_word:
            return None
        return bool(GOES_ON.match(coming)) or not is_street(start, word[:-1], f". {whole_word[0]}")
    if MAY_END_A_SENTENCE.search(before):
        return whole_word and bool(GOES_ON.match(coming))
    if word in CURRENCIES or (word.lower() in BEFORE_NUMBERS and not INITIALS.fullmatch(word)):
        return first and first.isdigit()
    if LABELLED_LETTER.search(before):
        return False
    if INITIALS.fullmatch(word) and word.isupper():
        return whole_word and not re.match(NEW_SENTENCE, whole_word[0])
    if GERMAN_ORDINAL.search(before):
        return True
    if re.fullmatch(r"(?:\d\d?\.){1,2}|[IVX]{2,}\.", word):  # "3. März", "Ludwig XIV. war"
        return whole_word and bool(re.match(rf"[a-zäöü]|{GERMAN_MONTH} (?<!April )", coming))
    return is_abbreviation(word) or word in BEFORE_NAMES or word in FOREIGN_SHORT_FORMS
