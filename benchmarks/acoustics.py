"""Simulated rooms, lines and noises, at 16 kHz, and a call through them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from omni_ray.media.echo import CleanAudio, EchoRemover
from omni_ray.media.raw import pack, unpack
from omni_ray.media.resample import resampled
from omni_ray.media.vad import FRAME, SAMPLE_RATE, StreamingVad
from omni_ray.payload import Array

Rng = np.random.Generator
Timed = tuple[float, Array]  # audio, and the second at which it starts
RATE = SAMPLE_RATE
PACKET = RATE // 50
HISS = 5e-4  # a microphone's own noise
LATE_START, LATE_PACKET = 0.06, 0.015  # seconds of jitter: an answer's most, a packet's mean


@dataclass(frozen=True)
class EchoPath:
    gain_db: float
    decay: float = 0.3  # seconds for the reverberation to fall by 60 dB
    direct_db: float = 6  # of the direct sound, over the reverberation
    mu_law: bool = False
    drive: float = 0.1  # a small speaker distorts from about 2
    drift: float = 0.0  # of the speaker's clock

    def echo(self, answers: Sequence[Timed], delay: float, seconds: float, rng: Rng) -> Array:
        late = [(start + delay + rng.uniform(0, LATE_START), audio) for start, audio in answers]
        played = mixed(late, seconds)
        if self.drift:
            played = resampled(played, 100_000, round(100_000 * (1 + self.drift)))
        played = np.tanh(self.drive * played) / self.drive
        echo: Array = reverberated(played, self.decay, self.direct_db, rng)[: int(seconds * RATE)]
        return echo * np.float32(10 ** (self.gain_db / 20))

    def recorded(self, sound: Array, rng: Rng) -> Array:
        audio = (sound + rng.normal(0, HISS, len(sound))).astype(np.float32)
        if not self.mu_law:
            return audio
        sent = pack(resampled(audio, RATE, 8000), "audio/pcmu")
        return resampled(unpack(sent, "audio/pcmu"), 8000, RATE)


def mixed(sounds: Sequence[Timed], seconds: float) -> Array:
    total = np.zeros(int(seconds * RATE), np.float32)
    for start, audio in sounds:
        place = total[int(start * RATE) :][: len(audio)]
        place += audio[: len(place)]
    return total


def reverberated(audio: Array, decay: float, direct_db: float, rng: Rng) -> Array:
    times = np.arange(int(decay * RATE)) / RATE
    response = rng.normal(size=len(times)) * 10 ** (-3 * times / decay) * (times > 0.002)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0] = 1
    size = 1 << (len(audio) + len(response)).bit_length()
    spectrum = np.fft.rfft(audio, size) * np.fft.rfft(response / np.linalg.norm(response), size)
    return np.fft.irfft(spectrum)[: len(audio)].astype(np.float32)


def pink_noise(count: int, rng: Rng) -> Array:
    """With an RMS of 1. It is like a fan's."""
    hertz = np.fft.rfftfreq(count, 1 / RATE).clip(100)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=count)) / np.sqrt(hertz), count)
    scaled: Array = (noise / noise.std()).astype(np.float32)
    return scaled


def without_echo(
    microphone: Array, answers: Sequence[Timed], rng: Rng, packet: int = PACKET
) -> tuple[CleanAudio, float | None]:
    """Send the audio in late packets. Return what is left, and when an echo was found."""
    remover, unsent, pieces = EchoRemover(), list(answers), []
    now, found_at = 0, None
    for start in range(0, len(microphone), packet):
        now = max(now, start + packet + int(rng.exponential(LATE_PACKET) * RATE))
        while unsent and (sent_at := int(unsent[0][0] * RATE)) <= now:
            remover.play(unsent.pop(0)[1], RATE, sent_at, sent_at)
        pieces.append(remover.process(microphone[start : start + packet], now))
        if remover.found and found_at is None:
            found_at = (start + packet) / RATE
    return CleanAudio(*np.concatenate(pieces, axis=1)), found_at


def speech_frames(audio: Array) -> Array:
    """Whether Silero, at its default threshold, takes each 32 ms for speech."""
    return StreamingVad().probabilities(audio[: len(audio) // FRAME * FRAME]) >= 0.5
