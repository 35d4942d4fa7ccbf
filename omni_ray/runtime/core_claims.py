"""Priorities between the replicas of one node, whose models share its CPU cores.

A scheduler orders only its own work, so a long prompt in the thinker would take half of the cores
from a live turn in the encoder. The kernel's priorities cannot help: a model has one thread pool
for all its requests, and a thread that has been niced cannot go back.
"""

import mmap
import time
from pathlib import Path

import numpy as np

from omni_ray.runtime.priority import Priority

# A claim outlasts its step by this much, so that it covers the hop to the next stage.
LINGER_SECONDS = 0.05


class CoreClaims:
    """For each priority, the time until which some replica has such work.

    A claim expires by itself, so a replica that dies holds nothing.
    """

    def __init__(self, path: Path) -> None:
        """Replicas that open the same file share the claims."""
        size = len(Priority) * np.dtype(np.float64).itemsize
        with path.open("a+b") as file:
            if not file.tell():
                file.write(bytes(size))
                file.flush()
            self._until = np.frombuffer(mmap.mmap(file.fileno(), size), np.float64)

    def claim(self, priority: Priority, seconds: float) -> None:
        until = time.monotonic() + seconds + LINGER_SECONDS
        self._until[priority] = max(self._until[priority], until)

    def outranked(self, priority: Priority) -> bool:
        """Whether more urgent work has the cores."""
        return bool((self._until[:priority] > time.monotonic()).any())
