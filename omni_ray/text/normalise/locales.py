"""A voice's locale, from any of its spellings, and a guess at the locale of a text."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import babel
from babel.core import get_global

ALIASES = {"cmn": "zh", "no": "nb"}  # espeak's and Piper's names, and CLDR's
SCRIPTS = {  # that name a language, in the order in which they decide
    "ja": re.compile("[\u3040-\u30ff]"),
    "ko": re.compile("[\uac00-\ud7af]"),
    "zh": re.compile("[\u3400-\u9fff]"),
    "ru": re.compile("[\u0400-\u04ff]"),
}
MORNING = re.compile(r"(?<=\d) ?am\b")  # which is not German's "am"
COMMON_WORDS = {
    language: set(words.split())
    for language, words in {
        "en": "the is are was it and of to you your at on for with that this we i my have in a "
        "be will from by about he she they not or do as no me costs per",
        "de": "der die das ist sind und ein eine einen nicht ich sie es wir mit von um am im für "
        "auf zu den dem bis uhr war hat in kostet preis ihr ihre bitte etwa sich",
        "fr": "le la les est sont et un une des du de à en je vous il elle nous pour avec dans pas "
        "au ce que qui on a c l d coûte prix votre sur",
        "es": "el la los las es son y un una de del en que por para con a no se su al está hay "
        "cuesta precio hasta lo me",
        "it": "il lo la gli le è sono e un una di del della che per con non alle al in a i l ho "
        "ha costa prezzo da circa nel",
        "pt": "o a os as é são e um uma de do da em que por para com não no na às custa preço "
        "você até seu foi",
    }.items()
}


@dataclass(frozen=True)
class Locale:
    language: str
    region: str = ""

    @property
    def british(self) -> bool:
        """Whether it is English with the day before the month, and "a hundred and one"."""
        return self.language == "en" and self.region not in ("", "US", "CA", "PH")

    @property
    def cldr(self) -> babel.Locale | None:
        return _cldr(self.language, self.region)

    @property
    def script(self) -> str:
        """The ISO 15924 code of its usual script."""
        likely: str = get_global("likely_subtags").get(self.language, "und_Latn")
        return likely.split("_")[1]


def parse_locale(name: str) -> Locale:
    """Takes BCP 47's, espeak's and Piper's spellings: "en-GB", "en-gb-x-rp", "en_GB"."""
    language, *rest = re.split("[-_]", name.strip().lower())
    region = next((part for part in rest if len(part) == 2 or part.isdigit()), "")
    return Locale(ALIASES.get(language, language), region.upper())


def guess_locale(text: str) -> str | None:
    """The language of a text, by its script or its commonest words.

    Plain ASCII that shows no other language is English. Anything else unknown is None, and so is
    ASCII with a single foreign word, which may be a name: "Los Angeles", "MIT".
    """
    words = re.findall(r"[A-Za-zÀ-ÖØ-öø-ɏ]+", MORNING.sub("", text.lower()))
    votes = Counter({name: sum(map(own.__contains__, words)) for name, own in COMMON_WORDS.items()})
    language, count = votes.most_common(1)[0]
    for name, script in SCRIPTS.items():
        if len(script.findall(text)) > 2 * count:
            return name
    is_ascii = all(character.isascii() for character in text if character.isalpha())
    if is_ascii and count == 1 and language != "en":
        return None
    return language if count or is_ascii else None


@lru_cache(maxsize=256)
def _cldr(language: str, region: str) -> babel.Locale | None:
    for territory in (region or None, None):
        try:
            return babel.Locale(language, territory)
        except (babel.UnknownLocaleError, ValueError):
            continue
    return None
