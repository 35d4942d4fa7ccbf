"""Whisper's log-mel spectrogram, which later audio encoders took over."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from transformers.audio_utils import mel_filter_bank

from omni_ray.payload import Array

SAMPLE_RATE = 16_000
FFT, HOP = 400, 160
HANN = np.hanning(FFT + 1)[:-1].astype(np.float32)


def log_mel(audio: Array, bins: int, samples: int) -> Array:
    """`[bins, frames]` from 16 kHz audio, as if silence padded it to this many samples."""
    frames = samples // HOP
    # Frames that hold only padding all have one value, so they are not computed.
    heard = min(frames, len(audio) // HOP + 3)
    padded = np.zeros(min(samples, (heard + 2) * HOP), np.float32)
    padded[: len(audio)] = audio
    windows = sliding_window_view(np.pad(padded, FFT // 2, "reflect"), FFT)[::HOP][:heard]
    power = np.abs(np.fft.rfft(windows * HANN)) ** 2
    mel = np.full((bins, frames), -10, np.float32)
    mel[:, :heard] = np.log10(np.maximum(power @ _filters(bins), 1e-10)).T
    scaled: Array = (np.maximum(mel, mel.max() - 8) + 4) / 4
    return scaled


@cache
def _filters(bins: int) -> Array:
    filters = mel_filter_bank(FFT // 2 + 1, bins, 0, 8000, SAMPLE_RATE, "slaney", "slaney")
    return filters.astype(np.float32)
