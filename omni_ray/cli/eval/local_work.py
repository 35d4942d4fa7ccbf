"""Runs this process's models and decoders one at a time, and lets the last one end before exit.

A pipeline serves one event loop at a time. And if Python exits while a daemon thread is inside
ONNX Runtime, as after Ctrl-C, the process aborts.
"""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from omni_ray.errors import OmniError

_turn = threading.Lock()
_is_exiting = threading.Event()


@contextmanager
def local_work() -> Iterator[None]:
    with _turn:
        if _is_exiting.is_set():
            raise OmniError("the run was stopped")
        yield


@atexit.register
def _wait_for_local_work() -> None:
    _is_exiting.set()
    with _turn:
        pass
