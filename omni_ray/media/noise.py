"""Noise suppression with WebRTC's suppressor. It lowers steady noise, such as a fan's."""

from pywebrtc_audio import NoiseSuppressor

from omni_ray.media.blocks import BlockStream
from omni_ray.media.vad import SAMPLE_RATE
from omni_ray.payload import Array


class NoiseReducer:
    """Levels 0 to 3 lower noise by up to 6, 12, 18 and 21 dB. The output is 16 ms late."""

    def __init__(self, level: int) -> None:
        self.level = level
        suppressor = NoiseSuppressor(SAMPLE_RATE, level=level)
        self._stream = BlockStream(lambda audio: suppressor.process(audio[0])[None], channels=1)

    def process(self, audio: Array) -> Array:
        reduced: Array = self._stream.feed(audio[None])[0]
        return reduced
