"""Mixes a stream's channels to mono, block by block, so that none hides the speech on another."""

import numpy as np

from omni_ray.payload import Array

# A channel's quiet moments as a share of its loud ones.
STEADY, VARIED = 0.7, 0.4
FRAMES_A_SECOND = 25


class Mixer:
    def __init__(self) -> None:
        self._weights: Array = np.ones(0, np.float32)  # remembers which channels are only noise
        # Each channel's RMS in each frame of the last block that had several channels.
        self.levels: Array = np.zeros((0, 0), np.float32)

    def mono(self, block: Array, rate: int) -> Array:
        """`block` is `[channels, samples]`."""
        block = np.nan_to_num(block, posinf=0, neginf=0).clip(-1e10, 1e10).astype(np.float32)
        if len(block) == 1:
            return block.ravel()
        # A channel wired backwards would cancel the others.
        centred = block - block.mean(axis=1, keepdims=True)
        energy = (centred**2).sum(axis=1, dtype=np.float64)
        agreement = centred @ centred[energy.argmax()]
        signs = np.where(agreement < -0.5 * np.sqrt(energy * energy.max()), -1, 1)
        weights = self._weigh(centred, rate // FRAMES_A_SECOND) * signs * signs[0]
        mono: Array = weights.astype(np.float32) @ block / len(block)
        return mono

    def _weigh(self, block: Array, frame: int) -> Array:
        """Hiss or hum beside a channel that varies like speech is turned down, and stays down."""
        if len(self._weights) != len(block):
            self._weights = np.ones(len(block), np.float32)
        frames = block.shape[1] // frame
        self.levels = block[:, : frames * frame].reshape(len(block), frames, frame).std(axis=2)
        if frames >= 8:
            quiet, loud = np.percentile(self.levels, [10, 95], axis=1)
            steady, varied = quiet > STEADY * loud, quiet < VARIED * loud
            self._weights[~steady] = 1
            if varied.any():
                lower = np.minimum(0.03 * loud[varied].max() / loud[steady], 1)
                self._weights[steady] = np.minimum(self._weights[steady], lower)
        return self._weights
