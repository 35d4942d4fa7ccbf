"""Feeds audio of any length to a filter that takes whole blocks of 10 ms, as WebRTC's do."""

from collections.abc import Callable

import numpy as np

from omni_ray.payload import Array

BLOCK = 160  # samples at 16 kHz


class BlockStream:
    """Returns as many samples as it is fed, one `BLOCK` late. Audio is `[channels, samples]`."""

    def __init__(self, process: Callable[[Array], Array], channels: int) -> None:
        self._process = process
        self._waiting: Array = np.zeros((channels, 0), np.float32)
        self._ready: Array = np.zeros((channels, BLOCK), np.float32)

    def feed(self, audio: Array) -> Array:
        waiting = np.concatenate([self._waiting, audio], axis=1)
        size, count = waiting.shape[1] // BLOCK * BLOCK, audio.shape[1]
        if size:
            self._ready = np.concatenate([self._ready, self._process(waiting[:, :size])], axis=1)
        result, self._ready, self._waiting = (
            self._ready[:, :count],
            self._ready[:, count:],
            waiting[:, size:],
        )
        return result
