"""How many threads a model gets when its config does not say, and how they share the cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import psutil

T = TypeVar("T")

# These models are small: beyond this, threads only wait for one another.
MOST = 8
NICENESS = 5


def default_threads(cpus: float = MOST) -> int:
    """One thread for each physical core, within `cpus` and the cores that this process may use."""
    allowed = len(psutil.Process().cpu_affinity()) if psutil.LINUX else MOST
    # Small virtual machines show two hardware threads as one core, and gain from both.
    cores = max(psutil.cpu_count(logical=False) or MOST, 2)
    return max(1, min(int(cpus), MOST, allowed, cores))


def at_low_priority(load: Callable[[], T]) -> T:
    """Run `load` on a niced thread, so that the model's threads yield to those that do I/O.

    Otherwise a finished chunk waits for a core while the next one is made. Only Linux has a
    priority for each thread.
    """

    def lowered() -> T:
        with suppress(OSError):
            os.nice(NICENESS)
        return load()

    if not psutil.LINUX:
        return load()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lowered).result()
