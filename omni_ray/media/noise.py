"""Noise suppression with WebRTC's suppressor. It lowers steady noise, such as a fan's."""

from collections.abc import Sequence

import numpy as np
from pywebrtc_audio import NoiseSuppressor

from omni_ray.media.blocks import BlockStream
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array


class NoiseReducer:
    """Levels 0 to 3 lower noise by up to 6, 12, 18 and 21 dB. The output is 16 ms late."""

    def __init__(self, level: int, channels: int = 1) -> None:
        self.level = level
        self._suppressors = [NoiseSuppressor(SAMPLE_RATE, level=level) for _ in range(channels)]
        self._stream = BlockStream(self._suppress, channels)

    def process(self, channels: Sequence[Array]) -> Array:
        return self._stream.feed(np.stack(channels))

    def _suppress(self, channels: Array) -> Array:
        pairs = zip(self._suppressors, channels, strict=True)
        return np.stack([suppressor.process(audio) for suppressor, audio in pairs])
