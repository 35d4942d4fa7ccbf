"""E-mail and web addresses, file names, and IP and version numbers."""

import re

from omni_ray.text.normalise.draft import Found, Reading, Rules, behind, table
from omni_ray.text.normalise.english.grammar import number
from omni_ray.text.normalise.locales import Locale
from omni_ray.text.normalise.numerals import digits, letters, whole

MARKS = table(".: dot; @: at; -: dash; _: underscore; +: plus; /: slash; :: colon")
ENDINGS = (
    "com|org|net|edu|gov|io|ai|co|uk|de|fr|ca|au|eu|dev|app|info|tv|"
    "pdf|txt|csv|json|ya?ml|py|js|ts|md|html|docx?|xlsx?|png|jpe?g|zip|exe|wav|mp[34]|toml"
)
SPELT = {"io", "ai", "uk", "de", "ca", "au", "eu", "ac", "us", "edu", "api", "py", "faq"}
HOST = r"[A-Za-z\d][\w-]{0,62}(?:\.[\w-]{1,63}){0,8}"
PATH = r"(?:[/?#][^\s<>\])]*?)?(?=[.,;:!?\"'”*_`]*(?:[\s<>\])]|$))"
SHORT_PATH = re.compile(r"(?:/[A-Za-z][A-Za-z-]{0,20}){1,3}")  # any other is left unsaid

# These are read before the markup goes, which would take their underscores.
ADDRESSES = Rules()
RULES = Rules()
after_version = behind(r"\b(?:version|release|python|ios|macos|android|ubuntu|section)")


@ADDRESSES.add(rf"(?<![^\W_]|[.+-])[^\W_][\w.+-]{{0,63}}@{HOST}\.[A-Za-z]{{2,24}}")
def email(found: Found) -> Reading:
    return spelt_address(found[0], found.locale)


@ADDRESSES.add(
    rf"(?<![\w./@-])(?:(?<!\]\()https?://(?:www\.)?(?P<linked>{HOST}(?::\d{{2,5}})?)"
    rf"|(?<!\]\()(?P<host>www\.{HOST}|{HOST}\.(?:{ENDINGS})))(?P<path>{PATH})"
)
def web_address(found: Found) -> Reading:
    path = found["path"].rstrip("/")
    path = path if SHORT_PATH.fullmatch(path) else ""
    return spelt_address((found["linked"] or found["host"]) + path, found.locale)


@RULES.add(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?:[:/]\d{1,5})?(?!\w|\.\d)")
def ip_address(found: Found) -> Reading:
    parts = re.findall(r"\d+|\D", found[0])
    return " ".join(MARKS.get(part) or digits(part, found.locale) for part in parts)


@RULES.add(r"(?<![\w.])(?P<v>[vV])?(?P<parts>\d{1,4}(?:\.(?:\d{1,5}|x)){0,5})(?!\w|\.\d)")
def version(found: Found) -> Reading:
    parts = found["parts"].split(".")
    is_named = found["v"] == "v" or (len(parts) > 1 and (found["v"] or after_version(found)))
    if len(parts) < 3 and not is_named:
        return None
    words = " point ".join(part if part == "x" else whole(part, found.locale) for part in parts)
    return {"v": "" if after_version(found) else "version", "parts": words}


def spelt_address(text: str, locale: Locale) -> str:
    def read(part: str) -> str:
        if part.isdecimal():
            return number(part, locale) if len(part) < 3 else digits(part, locale)
        is_spelt = part in SPELT or len(part) == 1 or not re.search("[aeiouy]", part.lower())
        return MARKS.get(part) or (letters(part, locale) if is_spelt else part)

    return " ".join(map(read, re.findall(r"\d+|[^\W\d_]+|[.@_+/:-]", text)))
