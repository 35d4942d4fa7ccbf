"""The languages that espeak-ng reads, with its IPA respelt in Kokoro's phoneme set."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from piper import PhonemeType, PiperConfig, PiperVoice

from omni_ray.models.common.word_spans import phrase_phonemes
from omni_ray.models.kokoro.g2p.base import G2P, Phonemes, WordSpan, with_marks
from omni_ray.text.words import Word

# Kokoro has one token for each diphthong and affricate. Keys are patterns, applied in order.
DIPHTHONGS = {"aɪ": "I", "aʊ": "W", "eɪ": "A", "ɔɪ": "Y", "oʊ": "O"}
AFFRICATES = {"tʃ": "ʧ", "dʒ": "ʤ"}
ENGLISH = {
    **DIPHTHONGS,
    **AFFRICATES,
    "ʔˌ?n\u0329": "tᵊn",
    "(.)\u0329": r"ᵊ\1",
    "(?<![ˈˌiɪuʊAIOQWY])əl(?![ˈˌ])": "ᵊl",
    "ɪʲ": "i",
    "r": "ɹ",
    "ɚɹ?": "əɹ",
    r"(?<=\w)ɐ|ɐ(?=\w)": "ə",  # only the article "a" keeps it
    "x|c\u0327": "k",
    "ɬ": "l",
    "ʔ": "t",
    "ɾ": "T",
    "[ʲ\u0303]": "",
    r"ᵻ(?![dz]\b)": "ə",
    r"\bI(?=[dlmv]?\b)": "ˌI",  # without any stress, the model may not say it
}
AMERICAN = {**ENGLISH, "ɜːɹ?": "ɜɹ", "ɪə": "iə", "ː": "", "o": "ɔ", "e": "A"}
BRITISH = {"əʊ": "Q", "eə": "ɛː", **ENGLISH, "iə": "ɪə", "æ": "a", "o": "ɔ", "e": "A"}
# Kokoro learnt the next languages from espeak-ng 1.52, and Piper's newer one writes some sounds
# otherwise. These restore the older spellings.
NO_GLIDE = {"ʲ": ""}
ROMANCE = {**NO_GLIDE, **DIPHTHONGS, **AFFRICATES}
ITALIAN = {**ROMANCE, "ts": "ʦ", "dz": "ʣ", "ss": "S", "(?<!r)ɾ": "r"}
PORTUGUESE = {
    "oʊ": "ow",
    **{old: new for old, new in ROMANCE.items() if old != "oʊ"},
    "ɐ(?!\u0303)": "æ",
    "(?<=o\u0303)ɪ\u0303": "j",
    r"(?<![aeiouɛ\u0303ˈˌ])ɪ(?=[sz]?\b)": "y",
    "e\u0303(?=[mnŋ])": "A",
    r"(?<=A)m\b": "ŋ",
    r"(?<=[\u0303A])n(?![ˈˌaeiouæɐɛɔʊy])": "ŋ",
    "(?<=[io])\u0303(?=[mnŋ])": "",
    r"(?<=[bdfkptvɡ])ɾ|ɾ\b": "r",
    "ɾ(?=[bdfklmnpstvzɡʃʒʧʤ])": "ɾə",
}
RESPELLINGS: dict[str, Mapping[str, str]] = {  # by espeak's voice
    "en-us": AMERICAN,
    "en": BRITISH,
    "es": ROMANCE,
    "fr": {**NO_GLIDE, "-": ""},
    "hi": NO_GLIDE,
    "it": ITALIAN,
    "pt-br": PORTUGUESE,
}
# Espeak gives back the commoner marks itself. These it would drop.
DROPPED_MARKS = re.compile(
    r'((?:\.{2,}|[—…()“”«»।॥"]|(?<!\d)–|(?<=\D\s)-+(?=\s))(?: ?[.,;:!?](?!\d))*)'
)


class EspeakG2P(G2P):
    """Espeak's language is global to a process, where Piper's voices may be using it too.

    So every call goes through `PiperVoice`, which sets the language and reads under one lock.
    """

    def __init__(self, espeak_voice: str) -> None:
        self.locale = "en-gb" if espeak_voice == "en" else espeak_voice
        self._respellings = RESPELLINGS[espeak_voice]
        config = PiperConfig(
            num_symbols=0,
            num_speakers=0,
            sample_rate=0,
            espeak_voice=espeak_voice,
            phoneme_id_map={},
            phoneme_type=PhonemeType.ESPEAK,
        )
        self._espeak = PiperVoice(session=None, config=config)

    def phonemes(self, words: Sequence[Word]) -> Phonemes:
        phonemes, spans = phrase_phonemes(words, self.read, lambda ipa: self._respelt(ipa).strip())
        pairs = zip(words, spans, strict=True)
        return Phonemes("".join(phonemes), [WordSpan(word.written, *span) for word, span in pairs])

    def read(self, text: str) -> str:
        phonemes = ""
        for number, part in enumerate(DROPPED_MARKS.split(text)):
            if number % 2 == 0:
                sentences = self._espeak.phonemize(part.strip())
                phonemes += self._respelt(" ".join(map("".join, sentences)))
            elif part.startswith('"') and phonemes.count("“") == phonemes.count("”"):
                phonemes += "“"
            else:
                phonemes = with_marks(phonemes, part.replace('"', "”").replace("-", "—"))
        return phonemes.strip()

    def _respelt(self, ipa: str) -> str:
        """In Kokoro's phonemes, with a space after each word."""
        ipa = unicodedata.normalize("NFD", ipa)
        for pattern, replacement in self._respellings.items():
            ipa = re.sub(pattern, replacement, ipa)
        return "".join(f"{word} " for word in ipa.replace("c\u0327", "ç").split())
