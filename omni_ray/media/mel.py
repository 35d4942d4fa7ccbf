"""Whisper's log-mel spectrogram, which later audio encoders also use."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from omni_ray.payload import Array

SAMPLE_RATE = 16_000
FFT, HOP = 400, 160
HANN = np.hanning(FFT + 1)[:-1].astype(np.float32)


def log_mel(audio: Array, bins: int, samples: int) -> Array:
    """`[bins, frames]` from 16 kHz audio, as if silence padded it to this many samples."""
    frames = samples // HOP
    # Frames that hold only padding all have one value, so they are not computed.
    computed = min(frames, len(audio) // HOP + 3)
    padded = np.zeros(min(samples, (computed + 2) * HOP), np.float32)
    padded[: len(audio)] = audio
    mel = np.full((bins, frames), -10, np.float32)
    mel[:, :computed] = log_power(np.pad(padded, FFT // 2, "reflect"), bins)[:, :computed]
    return scaled(mel, mel.max())


def log_power(audio: Array, bins: int) -> Array:
    """`[bins, frames]`, for the windows that lie wholly within the audio."""
    power = np.abs(np.fft.rfft(sliding_window_view(audio, FFT)[::HOP] * HANN)) ** 2
    logs: Array = np.log10(np.maximum(power @ mel_filters(bins), 1e-10)).T
    return logs


def scaled(logs: Array, peak: float) -> Array:
    mel: Array = (np.maximum(logs, peak - 8) + 4) / 4
    return mel


@cache
def mel_filters(bins: int) -> Array:
    """Slaney's triangular filters, `[frequencies, bins]`. transformers takes a second to import."""
    # The scale is linear up to 1 kHz, which is 15 mels, and logarithmic above.
    nyquist, step = SAMPLE_RATE / 2, np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(nyquist / 1000) / step, bins + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.linspace(0, nyquist, FFT // 2 + 1)[:, None]
    heights = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre))
    filters: Array = np.maximum(heights, 0) * 2 / (high - low)
    return filters.astype(np.float32)
