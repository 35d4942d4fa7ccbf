"""Maps a language tag or English name to the code that a model knows."""

import re
from collections.abc import Mapping
from functools import lru_cache

from langcodes import Language

from omni_ray.errors import InvalidRequest

# What langcodes does not equate: names, and Bokmål, which models call Norwegian.
SYNONYMS = {
    "burmese": "my",
    "castilian": "es",
    "farsi": "fa",
    "filipino": "fil",
    "flemish": "nl",
    "mandarin": "zh",
    "nb": "no",
}


def language_code(written: str, known: Mapping[str, str], param: str) -> str | None:
    """The model's code, or None to detect the language. `known` maps codes to English names."""
    name = written.strip().lower()
    if name in ("", "auto"):
        return None
    subtag = re.split(r"[-_]", name)[0]  # models know no regions or scripts
    if subtag in known:
        return subtag
    for code, english in known.items():
        if name == english.lower() or _canonical(code) == _canonical(subtag):
            return code
    codes = ", ".join(sorted(known))
    raise InvalidRequest(f"the model does not know the language '{written}', only {codes}", param)


@lru_cache(1024)
def _canonical(subtag: str) -> str:
    """One spelling for each language: `iw` and `heb` are `he`, and `cmn` is `zh`."""
    if re.fullmatch("[a-z]{2,3}", subtag):
        subtag = Language.get(subtag).prefer_macrolanguage().language or subtag
    return SYNONYMS.get(subtag, subtag)
