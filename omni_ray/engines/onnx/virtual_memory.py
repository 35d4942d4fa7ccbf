"""An array in virtual memory, whose parts can be freed, or mapped to a file that others share."""

import ctypes
import math
import mmap
import os
import sys
import tempfile
from typing import BinaryIO

import numpy as np

from omni_ray.payload import Array

# Python's `mmap` can place no mapping, and lacks these flags.
MAP_FIXED = 0x10
MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0x40
PRIVATE = mmap.MAP_PRIVATE | MAP_NORESERVE
_libc = ctypes.CDLL(None, use_errno=True)
_mmap = _libc.mmap
_mmap.restype = ctypes.c_void_p
_mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]


def sparse_zeros(shape: tuple[int, ...]) -> Array:
    """A float32 array that takes memory only for the pages that are written."""
    memory = mmap.mmap(-1, math.prod(shape) * 4, PRIVATE | mmap.MAP_ANON)
    array = np.frombuffer(memory, np.float32).reshape(shape)
    _small_pages(array)
    return array


def sparse_file(shape: tuple[int, ...]) -> tuple[BinaryIO, Array]:
    """A file of zeros in memory, and a float32 array that writes to it."""
    if sys.platform == "linux":
        file: BinaryIO = os.fdopen(os.memfd_create("kv"), "r+b")
    else:
        file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(math.prod(shape) * 4)
    return file, np.frombuffer(mmap.mmap(file.fileno(), 0), np.float32).reshape(shape)


def free(part: Array) -> None:
    """Give back the memory of a contiguous, page-aligned part of `sparse_zeros`."""
    _replace(part, mmap.MAP_ANON, -1, 0)
    _small_pages(part)


def map_file(part: Array, file: BinaryIO, offset: int) -> None:
    """Make such a part a copy-on-write view of a file."""
    _replace(part, 0, file.fileno(), offset)


def _replace(part: Array, flags: int, descriptor: int, offset: int) -> None:
    assert part.flags.c_contiguous
    address, access = part.ctypes.data, mmap.PROT_READ | mmap.PROT_WRITE
    flags |= PRIVATE | MAP_FIXED
    if _mmap(address, part.nbytes, access, flags, descriptor, offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _small_pages(part: Array) -> None:
    """Where the kernel gives huge pages unasked, one token would take 2 MB in each head."""
    if sys.platform == "linux":
        start, size = ctypes.c_void_p(part.ctypes.data), ctypes.c_size_t(part.nbytes)
        _libc.madvise(start, size, mmap.MADV_NOHUGEPAGE)
