"""Letters that a voice cannot say. Espeak would name each one: "Chinese letter", "Cyrillic em"."""

import re
import unicodedata
from functools import lru_cache
from itertools import groupby

from anyascii import anyascii

from omni_ray.text.normalise.locales import Locale

# The start of the Unicode names of a script's letters, by its ISO 15924 code.
NAMES = {
    **{"Latn": "LATIN", "Cyrl": "CYRILLIC", "Grek": "GREEK", "Arab": "ARABIC", "Hebr": "HEBREW"},
    **{"Deva": "DEVANAGARI", "Beng": "BENGALI", "Geor": "GEORGIAN", "Armn": "ARMENIAN"},
    **{"Mlym": "MALAYALAM", "Telu": "TELUGU", "Taml": "TAMIL", "Knda": "KANNADA", "Thai": "THAI"},
    **{"Gujr": "GUJARATI", "Guru": "GURMUKHI", "Sinh": "SINHALA", "Ethi": "ETHIOPIC"},
    **{"Hans": "CJK IDEOGRAPHIC", "Hant": "CJK IDEOGRAPHIC", "Kore": "HANGUL"},
    "Jpan": "CJK IDEOGRAPHIC HIRAGANA KATAKANA KATAKANA-HIRAGANA",
}
# Letter by letter, these give a word that a listener knows. Scripts that leave out vowels do not,
# nor do ideographs, whose sound depends on the language. Those are skipped.
TRANSLITERATED = {"LATIN", "CYRILLIC", "GREEK", "HANGUL", "HIRAGANA", "KATAKANA", "GEORGIAN"}
TRANSLITERATED |= {"ARMENIAN", "MATHEMATICAL", "FULLWIDTH", "DOUBLE-STRUCK", "ROMAN", "SCRIPT"}
ANY_VOICE = "ºªµʼ"
WESTERN = ("en", "de", "fr", "es", "it", "pt", "nl")
FOREIGN_SIGN = re.compile("[\u0530-\u1fff\u2700-\u27bf\u3000-\u33ff]")  # stops, digits, dingbats
GREEK_SYMBOL = re.compile("[Α-ω]{1,2}")  # as in mathematics, which espeak reads well
EMPTY_BRACKETS = re.compile(r"\(\W*\)|“\W*”|\"\"|[、。，！？：；「」『』（）《》،؟]")


def sayable(word: str, locale: Locale) -> str:
    """The word with each letter that is foreign to the voice transliterated or left out."""
    if word.isascii() or locale.script not in NAMES:
        return word
    word = unicodedata.normalize("NFC", word)
    runs = [(name, "".join(run)) for name, run in groupby(word, lambda it: _foreign(it, locale))]
    scripts = {name for name, _ in runs if name}
    if not scripts:
        return word
    said = ""
    for name, run in runs:
        if not name or GREEK_SYMBOL.fullmatch(run):
            said += run
        elif name in TRANSLITERATED and "CJK" not in scripts:
            latin = re.sub("[^A-Za-z]", "", anyascii(run))
            said += latin[:1] + latin[1:].lower()
        elif name not in ("COMBINING", "MODIFIER"):
            said += " "
    return " ".join(EMPTY_BRACKETS.sub(" ", said).split())


@lru_cache(maxsize=4096)
def _foreign(character: str, locale: Locale) -> str:
    """The script of a letter that the voice cannot say, or else ""."""
    category = unicodedata.category(character)
    is_letter = category[0] in "LM" or category == "Nl"
    is_sign = locale.script == "Latn" and FOREIGN_SIGN.match(character)
    if character.isascii() or character in ANY_VOICE or not (is_letter or is_sign):
        return ""
    script = unicodedata.name(character, "UNKNOWN").split()[0]
    if script not in NAMES[locale.script].split():
        return "" if script == "COMBINING" and locale.script != "Latn" else script
    # Espeak's languages know their own accents, and most of their neighbours'.
    is_rare = (
        script == "LATIN"
        and (character > "\u017e" or character in "ıŉ")
        and locale.language in WESTERN
    )
    return script if is_rare or (character == "ß" and locale.language == "en") else ""
