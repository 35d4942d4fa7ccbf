"""Cleans a session's input audio before the VAD and ASR: echo cancellation, noise suppression."""

from collections.abc import Callable

from omni_ray.api.realtime.settings import SessionSettings
from omni_ray.media.echo import CleanAudio, EchoRemover
from omni_ray.media.noise import NoiseReducer
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array

# Stronger levels make the VAD take more background chatter for the caller.
NOISE_LEVELS = {"near_field": 0, "far_field": 1}


class AudioCleaner:
    """With no echo of what the session played, and no `noise_reduction`, audio is untouched."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._echo = EchoRemover()
        self._noise: NoiseReducer | None = None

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

    def process(self, audio: Array, settings: SessionSettings) -> CleanAudio:
        """Clean the next input, at 16 kHz. Each result is as long, and at most 35 ms late."""
        if settings.duplex or settings.transcription_only:
            clean = CleanAudio(audio, audio)
        else:
            clean = self._echo.process(audio, self._now)
        if not (reduction := settings.input.noise_reduction):
            self._noise = None
            return clean
        if not self._noise or self._noise.level != NOISE_LEVELS[reduction.type]:
            self._noise = NoiseReducer(NOISE_LEVELS[reduction.type])
        # Whisper makes more errors on denoised speech than on noisy speech.
        return clean._replace(for_vad=self._noise.process(clean.for_vad))

    @property
    def _now(self) -> int:
        return round(self._clock() * SAMPLE_RATE)
