"""Japanese: OpenJTalk's readings, in Kokoro's phoneme set. Espeak cannot read kanji."""

import re

import pyopenjtalk

from omni_ray.models.kokoro.g2p.base import SegmentingG2P

# OpenJTalk's phones. Its capitals are devoiced vowels, which Kokoro does not mark.
PHONES = {
    **{"A": "a", "I": "i", "U": "ɯ", "E": "e", "O": "o", "u": "ɯ", "N": "ɴ", "cl": "ʔ"},
    **{"g": "ɡ", "z": "ʣ", "j": "ʥ", "sh": "ɕ", "ch": "ʨ", "ts": "ʦ"},
    **{"f": "ɸ", "r": "ɾ", "w": "β", "y": "j", "kw": "kᵝ", "gw": "ɡᵝ"},
    **{"ky": "kʲ", "gy": "ɡʲ", "ty": "tʲ", "dy": "dʲ", "by": "bʲ", "py": "pʲ"},
    **{"my": "mʲ", "ry": "ɾʲ", "fy": "ɸʲ", "ny": "ɲ", "hy": "ç"},
    **dict.fromkeys(("pau", "sp", "sil", "unk"), ""),
}
# How a sound changes beside another, within a word. Keys are patterns, applied in order.
ALLOPHONES = {
    "ni": "ɲi",
    "hi": "çi",
    "([kɡtdbpmɾɸʦv])i": r"\1ʲi",
    "ʣɯ": "zɨ",
    "([sʦɕʨʥɲçʲ])ɯ": r"\1ɨ",
    "([aiɯeo])\\1|(ɨ)ɯ": r"\1\2ː",
    "ɴ(?=[mpb])": "m",
    "ɴ(?=[kɡ])": "ŋ",
    "ɴ(?=[ɲʨʥ])": "ɲ",
    "ɴ(?=[ntdɾz])": "n",
}


class JapaneseG2P(SegmentingG2P):
    locale = "ja"

    def _segments(self, text: str) -> list[tuple[str, str]]:
        words: list[tuple[str, str]] = []
        in_number = False
        for morpheme in pyopenjtalk.g2p_mapping(text):
            written = text[slice(*morpheme["char_span"])]
            sounds = "".join(PHONES.get(phone, phone) for phone in morpheme["phonemes"])
            is_number = morpheme["pos_group1"] == "数"
            # A number is one word, and so is a verb with its endings.
            joins = (is_number and in_number) or morpheme["pos"] == "助動詞"
            before = words[-1][1] if words else ""
            if before and sounds and (joins or before.endswith("ʔ")):
                earlier = words.pop()
                written, sounds = earlier[0] + written, earlier[1] + sounds
            words.append((written, sounds))
            in_number = is_number and bool(sounds)
        return [(written, _in_context(sounds)) for written, sounds in words]


def _in_context(sounds: str) -> str:
    for pattern, replacement in ALLOPHONES.items():
        sounds = re.sub(pattern, replacement, sounds)
    return sounds
