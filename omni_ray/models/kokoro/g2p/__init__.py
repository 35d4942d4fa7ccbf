"""Grapheme-to-phoneme front ends. A voice's first letter gives its language."""

from functools import cache

from omni_ray.errors import InvalidRequest
from omni_ray.models.kokoro.g2p.base import G2P

ESPEAK_VOICES = {"a": "en-us", "b": "en", "e": "es", "f": "fr", "h": "hi", "i": "it", "p": "pt-br"}
EXTRAS = {"j": ("Japanese", "ja"), "z": ("Mandarin", "zh")}  # the language, and our extra for it
LANGUAGES = (*ESPEAK_VOICES, *EXTRAS)


def g2p_for(voice: str) -> G2P:
    """Raises InvalidRequest if the voice's language needs an extra that is not installed."""
    try:
        return _load(voice[0])
    except ModuleNotFoundError as error:
        language, extra = EXTRAS[voice[0]]
        raise InvalidRequest(
            f"'{voice}' speaks {language}, which needs omni-ray[{extra}] installed for the talker "
            f"(it has no {error.name})",
            "voice",
        ) from None


@cache
def _load(letter: str) -> G2P:
    if letter == "j":
        from omni_ray.models.kokoro.g2p.japanese import JapaneseG2P

        return JapaneseG2P()
    if letter == "z":
        from omni_ray.models.kokoro.g2p.mandarin import MandarinG2P

        return MandarinG2P()
    from omni_ray.models.kokoro.g2p.espeak import EspeakG2P

    return EspeakG2P(ESPEAK_VOICES[letter])
