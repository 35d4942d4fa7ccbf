"""Adds Perth's watermark to a stream, with the same result however the stream is cut.

A marked sample depends only on the audio near it. So a stream's whole state is its last 0.3 s of
unmarked audio, which goes out with each chunk, and any replica can resume from any chunk.
"""

import math
from pathlib import Path

import numpy as np
import torch

from omni_ray.payload import Array, Payload
from omni_ray.runtime.device import Placement
from omni_ray.watermark.messages import NOTHING, Marked, MarkerState
from omni_ray.watermark.perth.network import HISTORY, load_networks
from omni_ray.watermark.perth.spectrogram import BINS, Spectrogram, gains


class PerthMarker:
    """Perth's encoder, made causal. The audio keeps its sample rate and its length."""

    def __init__(self, path: Path, place: Placement) -> None:
        self._encoder, self._placement = load_networks(path, place).encoder, place
        self._encoder.make_causal()

    def output_rate(self, rate: int) -> int:
        return rate

    def mark(self, state: Payload, audio: Array, rate: int, last: bool) -> Marked:
        """Watermark a piece. An empty state begins a stream. Until `last`, under 75 ms are held."""
        stft, context = Spectrogram(rate), MarkerState.of(state).context
        # A sample's mark depends on so many samples before it, and on one window after it.
        lead = (HISTORY + math.ceil(stft.window_size / stft.hop)) * stft.hop
        audio = np.concatenate([np.zeros(lead, np.float32) if context is None else context, audio])
        if last:
            ready = len(audio) - lead
            audio, after = np.pad(audio, (0, stft.window_size)), MarkerState()
        else:  # in whole hops, so that every piece has its frames in the same places
            ready = max(len(audio) - lead - stft.window_size, 0) // stft.hop * stft.hop
            after = MarkerState(context=audio[ready:].copy())
        if not ready:
            return after, NOTHING
        return after, (audio + self._watermark(audio, stft))[lead : lead + ready]

    @torch.inference_mode()
    def _watermark(self, audio: Array, stft: Spectrogram) -> Array:
        """The signal to add. It is wrong near both ends, where its context is missing."""
        spectrum = stft.transform(torch.tensor(audio, dtype=torch.float32))
        levels = self._placement.floats(stft.levels(spectrum[:BINS]).numpy())
        changes = self._encoder(levels[None])[0].cpu()
        added = torch.zeros_like(spectrum)
        added[:BINS, HISTORY:] = spectrum[:BINS, HISTORY:] * (gains(changes) - 1)
        return stft.inverse(added, len(audio)).numpy()
