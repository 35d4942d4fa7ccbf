"""Turns words into phoneme ids, and finds which ids belong to which word."""

import unicodedata
from collections.abc import Sequence
from typing import Any

from piper import PiperConfig, PiperVoice

from omni_ray.models.common.word_spans import phrase_phonemes
from omni_ray.text.spoken import SpokenWord
from omni_ray.text.words import Word

Words = Sequence[SpokenWord | Word]


class Phonemiser:
    """One voice's espeak-ng front end, through the `piper` package."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = PiperConfig.from_dict(config)
        self.english = self.config.espeak_voice.startswith("en")
        # Some American voices were trained on British phonemes, so espeak's name comes second.
        self.locale: str = config.get("language", {}).get("code") or self.config.espeak_voice
        self._voice = PiperVoice(session=None, config=self.config)

    def phonemes(self, words: Words) -> list[str]:
        if any(Word(*word).ipa for word in words):
            return self._aligned(words)[0]
        return self._read(" ".join(word.spoken for word in words if word.spoken))

    def ids(self, phonemes: list[str]) -> list[int]:
        return list(self._voice.phonemes_to_ids(phonemes))

    def spans(self, words: Words, phonemes: list[str]) -> list[tuple[int, int]]:
        """Each word's first id and the one after its last."""
        return [
            (self.id_index(phonemes, start), self.id_index(phonemes, end))
            for start, end in self._aligned(words)[1]
        ]

    def id_index(self, phonemes: list[str], index: int) -> int:
        """Where a phoneme's ids start."""
        return len(self.ids(phonemes[:index])) - 1  # less the end mark

    def _aligned(self, words: Words) -> tuple[list[str], list[tuple[int, int]]]:
        return phrase_phonemes([Word(*word) for word in words], self._read, self._read_ipa)

    def _read_ipa(self, ipa: str) -> list[str]:
        ipa = unicodedata.normalize("NFD", ipa.replace("r", "ɹ") if self.english else ipa)
        return [phoneme for phoneme in ipa if phoneme in self.config.phoneme_id_map]

    def _read(self, text: str) -> list[str]:
        # Words hold no brackets, so none can use Piper's [[ raw phoneme ]] syntax.
        sentences = self._voice.phonemize(text)
        joined = [phoneme for sentence in sentences for phoneme in (*sentence, " ")]
        known = [phoneme for phoneme in joined if phoneme in self.config.phoneme_id_map]
        while known and known[-1] == " ":
            known.pop()
        return known
