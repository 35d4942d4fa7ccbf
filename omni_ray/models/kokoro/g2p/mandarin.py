"""Mandarin: words from jieba and readings from pypinyin, in Kokoro's phoneme set.

Espeak's tones and syllables are not those that Kokoro learnt.
"""

import re
from collections.abc import Iterator

import rjieba
from cn2an import an2cn
from pinyin_to_ipa import pinyin_to_ipa
from pypinyin import Style, lazy_pinyin

from omni_ray.models.kokoro.g2p.base import SegmentingG2P
from omni_ray.models.kokoro.g2p.espeak import EspeakG2P

# Applied in order: tones become arrows, and each affricate and apical vowel one token.
RESPELLINGS = {
    **{"˧˩˧": "↓", "˧˥": "↗", "˥˩": "↘", "˥": "→"},
    **{"ʈʂ": "ꭧ", "ts": "ʦ", "tɕ": "ʨ", "ɻ\u0329": "ɨ", "ɹ\u0329": "ɨ", "\u032f": ""},
}
TOKEN = re.compile(
    r"(?P<hour>[0-2]?\d):(?P<minute>[0-5]\d)(?!\d)"
    r"|(?P<minus>(?<![\dA-Za-z%])-)?(?P<currency>[¥$€£])?"
    r"(?P<whole>\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.(?P<fraction>\d+))?(?P<percent>%)?"
    r"|(?P<latin>[A-Za-zÀ-ÖØ-öø-ÿ]+(?:'[A-Za-z]+)?)"
    r"|(?P<hanzi>[〇\u3400-\u9fff\U00020000-\U0003ffff]+)"
    r"|\.+|\S",
    re.ASCII,
)
CURRENCIES = {"¥": "元", "$": "美元", "€": "欧元", "£": "英镑", None: ""}
MEASURE_WORDS = tuple("个位件天次本只张台周种条份点")  # before these, 2 is 两
LONGEST_AMOUNT = 8  # more digits than this, without commas, are a phone or order number


class MandarinG2P(SegmentingG2P):
    """Words in Latin letters are read as English."""

    locale = "zh"

    def __init__(self) -> None:
        self._english = EspeakG2P("en-us")

    def _segments(self, text: str) -> Iterator[tuple[str, str]]:
        for token in TOKEN.finditer(text):
            if token["hanzi"]:
                yield from ((word, _sounds(word)) for word in rjieba.cut(token[0]))
            elif token["latin"]:
                yield token[0], self._english.read(token[0])
            elif token["hour"] or token["whole"]:
                spelt = _time(token) if token["hour"] else _number(token)
                yield token[0], " ".join(map(_sounds, rjieba.cut(spelt)))
            else:
                yield token[0], ""


def _sounds(word: str) -> str:
    syllables = lazy_pinyin(word, Style.TONE3, errors="ignore", neutral_tone_with_five=True)
    ipa = "".join(phone for syllable in syllables for phone in pinyin_to_ipa(syllable)[0])
    for old, new in RESPELLINGS.items():
        ipa = ipa.replace(old, new)
    return ipa


def _time(token: re.Match[str]) -> str:
    hour, minute = int(token["hour"]), int(token["minute"])
    minutes = f"{'零' if minute < 10 else ''}{an2cn(minute)}分" if minute else ""
    return f"{'两' if hour == 2 else an2cn(hour)}点{minutes}"


def _number(token: re.Match[str]) -> str:
    before, after = token.string[: token.start()], token.string[token.end() :].lstrip()
    digits = token["whole"].replace(",", "")
    is_amount = "," in token["whole"] or token["currency"]
    is_year = len(token[0]) == 4 and after.startswith("年")
    is_code = len(digits) > (16 if is_amount else LONGEST_AMOUNT) or digits.startswith("0")
    if token[0] == "2" and after.startswith(MEASURE_WORDS) and not before.endswith("第"):
        return "两"
    spelt = _one_by_one(digits) if is_year or is_code else an2cn(digits)
    if token["fraction"]:
        spelt += f"点{_one_by_one(token['fraction'])}"
    prefix = ("负" if token["minus"] else "") + ("百分之" if token["percent"] else "")
    return f"{prefix}{spelt}{CURRENCIES[token['currency']]}"


def _one_by_one(digits: str) -> str:
    return "".join("零一二三四五六七八九"[int(digit)] for digit in digits)
