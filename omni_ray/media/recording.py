"""Decoded mono audio. Long recordings live on disk, so memory does not grow with them."""

import threading
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from omni_ray.payload import Array


def scratch_file() -> IO[bytes]:
    """In memory while it is small. It has no name, so nothing of it outlives the process."""
    return SpooledTemporaryFile(4 * 2**20)


class Recording:
    def __init__(self, sample_rate: int) -> None:
        self.sample_rate = sample_rate
        self.samples = 0
        self._file = scratch_file()
        self._lock = threading.Lock()

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate

    def append(self, audio: Array) -> None:
        with self._lock:
            self._file.seek(4 * self.samples)
            self._file.write(audio.astype(np.float32, copy=False).tobytes())
            self.samples += len(audio)

    def read(self, start: int, count: int) -> Array:
        with self._lock:
            self._file.seek(4 * start)
            return np.frombuffer(self._file.read(4 * count), np.float32)

    def close(self) -> None:
        with self._lock:
            self._file.close()
