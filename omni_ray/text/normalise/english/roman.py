"""Roman numerals: an ordinal after a person's name, and otherwise a number."""

import re
import unicodedata

from omni_ray.text.normalise.draft import Found, Reading, Rules, ahead, behind
from omni_ray.text.normalise.english.grammar import NEW_SENTENCE
from omni_ray.text.normalise.numerals import ROMAN, letters, roman_value, spell, year

RULERS = (
    "Henry|Edward|George|Charles|Louis|William|James|Richard|Elizabeth|Mary|John|Paul|Pius|Leo|"
    "Benedict|Gregory|Clement|Innocent|Urban|Francis|Alexander|Nicholas|Peter|Catherine|Ivan|"
    "Philip|Felipe|Frederick|Wilhelm|Ludwig|Otto|Ferdinand|Napoleon|Rames+es|Ramses|Thutmose|"
    "Amenhotep|Cleopatra|Ptolemy|Darius|Xerxes|Constantine|Justinian|Mehmed|Suleiman|Gustav|"
    "Alfonso|Carlos|Leopold|Albert|Isabella|Christian|Margrethe|Harald|Joseph|Julius|Robert|Emmanuel"
)
after_ruler = behind(
    rf"(?-i:\b(?:{RULERS})|\b(?:King|Queen|Pope|Emperor|Empress|Tsar|Czar|Prince|Sultan|Pharaoh)"
    r"(?: [A-Z]\w+){1,2})"
)
after_full_name = behind(r"(?-i:\b[A-Z][a-z]+ (?:[A-Z]\. )?[A-Z][a-z]+),?")
after_title = behind(
    r"\b(?:Wars|Fantasy|Auto|Trek|Fighter|Souls|Scrolls|Empires|Creed|Ball|The \w+)"
)
after_label = behind(
    r"\b(?:chapter|part|volume|vol\.|book|act|scene|section|article|title|phase|stage|type|class|"
    r"grade|level|tier|war|bowl|episode|appendix|annex|table|figure|schedule|division|mark|"
    r"category|canto|vatican|apollo|saturn|olympiad|series|factor)s?(?: [IVX]+(?:,| and| or| to))*"
)
after_capital = behind(r"(?-i:\b(?!(?:An|The|This|Your|His|Her|My|No) )[A-Z][a-z]+\.?)")
after_verb_of_telling = behind(
    r"\b(?:told|tell|asked|promised|showed|with|to|for|thanks|hi|the) \w+"
)
before_verb = ahead(
    r"['’]|(?:am|think|thought|have|know|knew|will|would|can|could|want|need|do|don't|like|love|"
    r"feel|hope|guess|mean|said|saw|read|just|really)\b"
)
before_drip = ahead(r"(?:drip|fluids?|line|bag|antibiotics|therapy|infusion|access|dose)\b")
WORDS = {
    "MIX",
    "DIV",
    "CD",
    "DC",
    "MD",
    "CV",
    "MC",
    "CM",
    "MM",
    "DI",
    "MI",
    "LI",
    "CC",
    "CLI",
    "XL",
}

RULES = Rules()


@RULES.add(rf"(?<![\w&/.])(?:{ROMAN}|[Ⅰ-Ⅻ])(?<=\w)(?![\w&/]|-(?![IVX]+\b)\w|\.\w)")
def numeral(found: Found) -> Reading:
    text, locale = unicodedata.normalize("NFKC", found[0]), found.locale
    value, is_small = roman_value(text), not text.strip("IVX")
    if text == "IV" and before_drip(found) and not after_label(found):
        return letters(text, locale)
    if text == "I" and (before_verb(found) or not after_capital(found)):
        is_medical = re.search(r"(?i)\b(?:type|phase|stage) $", found.before) and not before_verb(
            found
        )
        return "one" if is_medical else None
    if after_label(found) and (is_small or len(text) > 1) and text not in WORDS - {"XL", "LI"}:
        return spell(value, locale)
    if is_small and after_ruler(found):
        is_initial = (
            len(text) == 1 and re.match(rf"\. (?!{NEW_SENTENCE})[A-Z]", found.after) and text != "I"
        )
        if is_initial or (text == "I" and after_verb_of_telling(found)):
            return None
        return f"the {spell(value, locale, 'ordinal')}"
    if is_small and found.after.lower().startswith(" centur"):
        return spell(value, locale, "ordinal")
    if text == "V" and after_title(found):
        return "five"
    if len(text) == 1 or text in WORDS:
        return None
    if text in ("II", "III", "IV") and after_full_name(found) and not after_title(found):
        return f"the {spell(value, locale, 'ordinal')}"
    if text in ("XX", "XXX") or (text == "IV" and not after_capital(found)):
        return letters(text, locale)
    if is_small or len(text) > 3:
        return year(value, locale) if value > 1000 else spell(value, locale)
    return None


@RULES.add(r"(?<![\w'’])(?:ii|iii|iv|vi|vii|viii|ix|xi|xii|xiii|xiv|xv)\b|(?<=\()i(?=\))")
def small_numeral(found: Found) -> Reading:
    if found[0] in ("vi", "xi") and not (found.after[:1] in ").," or after_label(found)):
        return letters(found[0], found.locale)
    return spell(roman_value(found[0]), found.locale)
