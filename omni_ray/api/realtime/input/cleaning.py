"""Cleans a session's input audio before the VAD hears it: echo cancellation."""

from collections.abc import Callable

from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.media.echo import EchoRemover
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array


class AudioCleaner:
    """Removes the echo of what the session played. Without an echo, audio passes untouched."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._echo = EchoRemover()

    @property
    def echo_found(self) -> bool:
        """Whether this call has been found to echo."""
        return self._echo.found

    def on_playback(self, audio: Array, rate: int, starts_at: float) -> None:
        """Take audio just sent, which the client should play from `starts_at` on the clock."""
        self._echo.play(audio, rate, round(starts_at * SAMPLE_RATE), self._now)

    def on_playback_stopped(self) -> None:
        """The client dropped what was still queued."""
        self._echo.stop(self._now)

    def process(self, audio: Array, settings: SessionSettings) -> Array:
        """Clean the next input, at 16 kHz. The result is as long."""
        if settings.duplex or settings.transcription_only:
            return audio
        return self._echo.process(audio, self._now)

    @property
    def _now(self) -> int:
        return round(self._clock() * SAMPLE_RATE)
