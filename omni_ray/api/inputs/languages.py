"""A language as people write it, as the code that a model knows."""

import re
from collections.abc import Mapping

from omni_ray.errors import InvalidRequest

# Each group is one language; a model may know it by any of these codes.
SAME = [
    {"he", "iw"},
    {"id", "in"},
    {"jv", "jw"},
    {"no", "nb"},
    {"tl", "fil", "filipino"},
    {"zh", "cmn", "mandarin"},
    {"my", "burmese"},
    {"nl", "flemish"},
    {"es", "castilian"},
    {"fa", "farsi"},
]


def language_code(written: str, known: Mapping[str, str], param: str) -> str | None:
    """`known` maps codes to English names. None means that the model should detect it."""
    name = written.strip().lower()
    if name in ("", "auto"):
        return None
    base = re.split(r"[-_]", name)[0]
    spellings = next((group for group in SAME if base in group), {base})
    for code, english in known.items():
        if code in spellings or name == english.lower():
            return code
    codes = ", ".join(sorted(known))
    raise InvalidRequest(f"the model does not know the language '{written}', only {codes}", param)
