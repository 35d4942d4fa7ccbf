"""The scripts that are written without spaces between words."""

import re

# The start of its characters' Unicode names, its code points, and the languages written in it.
_SCRIPTS = {
    "CJK": ("\u2e80-\u2eff\u31c0-\u31ef\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff", "zh yue"),
    "HIRAGANA": ("\u3040-\u309f\U0001b001-\U0001b16f", "ja"),
    "KATAKANA": ("\u30a0-\u30ff\u31f0-\u31ff\U0001aff0-\U0001b000", ""),
    "THAI": ("\u0e00-\u0e7f", "th"),
    "LAO": ("\u0e80-\u0eff", "lo"),
    "MYANMAR": ("\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f\U000116d0-\U000116ff", "my"),
    "KHMER": ("\u1780-\u17ff\u19e0-\u19ff", "km"),
}
UNSPACED_SCRIPTS = tuple(_SCRIPTS)
UNSPACED_RANGES = "".join(ranges for ranges, _ in _SCRIPTS.values())  # for a regex's [...]
UNSPACED_LANGUAGES = tuple(code for _, codes in _SCRIPTS.values() for code in codes.split())


def starts_unspaced(text: str) -> bool:
    return bool(re.match(f"[{UNSPACED_RANGES}]", text))
