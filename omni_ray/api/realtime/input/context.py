"""What a call has said so far, as context for the transcription of its next turn."""

import re
from collections.abc import Mapping, Sequence

from omni_ray.api.inputs.languages import language_code
from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.messages import TranscriptChunk
from omni_ray.pipeline.call_turn import LIKELY, LONGEST_GAP_SECONDS, TurnContext, is_sure, is_word

LEAD_IN_SECONDS = 6  # of audio
VOICE_LOCALE = re.compile(r"([a-z]{2,3})[-_][A-Z]{2}\b")  # as in `en_US-john-medium`
ENGLISH = re.compile(r"\b(the|you|your|and)\b", re.IGNORECASE)


class SpeechContext:
    """The call's language, and the caller's latest audio."""

    def __init__(self) -> None:
        self.language: str | None = None
        self._settled = self._has_answered = False
        self._lead_in = b""
        self._now = self._committed_at = 0.0

    def for_turn(self, settings: SessionSettings, clip: bytes = b"") -> TurnContext:
        """The context of a turn that is transcribed now. Given its clip, it may have a lead-in."""
        audio_input = settings.asr.audio_input if settings.asr else None
        known = audio_input.languages if audio_input else {}
        expected = [settings.transcribe_options.language or self.language]
        if not self._settled:
            expected += _likely_languages(settings, known)
        languages = tuple(dict.fromkeys(code for code in expected if code and code in known))
        lead_in = self._lead_in_of(clip) if clip else b""
        # Once the agent has spoken, the call has a language, though the caller has said little.
        settled = (self._settled or self._has_answered) and bool(languages)
        return TurnContext(languages, settled, lead_in)

    def add_audio(self, clip: bytes, now: float) -> None:
        """Take a turn that has just been committed."""
        size = 2 * LEAD_IN_SECONDS * SAMPLE_RATE
        self._lead_in = (self._lead_in_of(clip) + clip[-size:])[-size:]
        self._committed_at = now

    def advance(self, now: float, answered: bool) -> None:
        """Follow the session's clock. After an answer, the caller begins something new."""
        self._now = now
        if answered:
            self._lead_in, self._has_answered = b"", True

    def add_transcript(self, windows: Sequence[TranscriptChunk]) -> None:
        """Follow a turn's language. Until a longer turn settles that, a word is a first guess."""
        window = next((window for window in windows if window.text and window.language), None)
        if window and is_sure(window) and not is_word(window):
            self.language, self._settled = window.language, True
        elif window and not self._settled and (window.language_probability or 1) >= LIKELY:
            self.language = window.language

    def _lead_in_of(self, clip: bytes) -> bytes:
        began_at = self._now - len(clip) / 2 / SAMPLE_RATE
        return self._lead_in if began_at - self._committed_at <= LONGEST_GAP_SECONDS else b""


def _likely_languages(settings: SessionSettings, known: Mapping[str, str]) -> list[str | None]:
    """From the settings alone: the listed languages, or the voice's, or the instructions'."""
    if (fields := settings.input.transcription) and fields.languages:
        return [language_code(name, known, "languages") for name in fields.languages]
    if settings.voice and (locale := VOICE_LOCALE.match(settings.voice.name)):
        return [locale[1]]
    is_english = not settings.transcription_only and ENGLISH.search(settings.fields.instructions)
    return ["en"] if is_english else []
