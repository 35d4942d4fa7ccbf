"""Turns words into phoneme ids, and finds which ids belong to which word."""

from collections.abc import Sequence
from typing import Any

from piper import PiperConfig, PiperVoice

from omni_ray.models.common.word_spans import word_spans
from omni_ray.text.spoken import SpokenWord


class Phonemiser:
    """One voice's espeak-ng front end, through the `piper` package."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = PiperConfig.from_dict(config)
        self.english = self.config.espeak_voice.startswith("en")
        self._voice = PiperVoice(session=None, config=self.config)

    def phonemes(self, words: Sequence[SpokenWord]) -> list[str]:
        # Words hold no brackets, so none can use Piper's [[ raw phoneme ]] syntax.
        sentences = self._voice.phonemize(" ".join(word.spoken for word in words))
        joined = [phoneme for sentence in sentences for phoneme in (*sentence, " ")]
        known = [phoneme for phoneme in joined if phoneme in self.config.phoneme_id_map]
        while known and known[-1] == " ":
            known.pop()
        return known

    def ids(self, phonemes: list[str]) -> list[int]:
        return list(self._voice.phonemes_to_ids(phonemes))

    def spans(self, words: Sequence[SpokenWord], phonemes: list[str]) -> list[tuple[int, int]]:
        """Each word's first id and the one after its last."""
        return [
            (self._id_index(phonemes, start), self._id_index(phonemes, end))
            for start, end in word_spans([self.phonemes([word]) for word in words], phonemes)
        ]

    def _id_index(self, phonemes: list[str], index: int) -> int:
        return len(self.ids(phonemes[:index])) - 1  # less the end mark
