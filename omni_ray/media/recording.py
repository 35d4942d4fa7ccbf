"""Storage for decoded audio. Long recordings spill to disk, so memory does not grow with them."""

import os
import threading
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO

import numpy as np

from omni_ray.payload import Array

IN_MEMORY_BYTES = 4 * 2**20


def scratch_file() -> IO[bytes]:
    """A temporary file, in memory while it is small. Being nameless, it dies with the process."""
    return SpooledTemporaryFile(IN_MEMORY_BYTES)


def scratch_space_problem(folder: str | None = None) -> str | None:
    """Why not even the smallest scratch file could go to disk, if that is so."""
    try:
        disk = os.statvfs(folder or gettempdir())
    except OSError as error:
        return f"the temporary folder (TMPDIR) cannot be used: {error.strerror}"
    has_no_inodes = disk.f_files and not disk.f_favail
    if disk.f_bavail * disk.f_frsize < IN_MEMORY_BYTES or has_no_inodes:
        return "the temporary folder (TMPDIR) is full"
    return None


class Recording:
    """Mono float32 samples at any one rate. It is thread-safe."""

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

    def excerpt(self, start: int, count: int) -> Array:
        """Like `read`, with silence before the first sample and after the last."""
        before = min(max(-start, 0), count)
        audio = self.read(max(start, 0), count - before)
        return np.pad(audio, (before, count - before - len(audio)))

    def swap(self, other: "Recording") -> None:
        """Exchange samples with a recording at the same rate, without copying them."""
        with self._lock, other._lock:
            self._file, other._file = other._file, self._file
            self.samples, other.samples = other.samples, self.samples

    def close(self) -> None:
        with self._lock:
            self._file.close()
