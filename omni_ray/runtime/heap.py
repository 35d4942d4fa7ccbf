"""Gives freed memory back to the system."""

import ctypes


def trim_heap() -> None:
    """glibc keeps what loading a model has freed, which can be more than the model itself."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
