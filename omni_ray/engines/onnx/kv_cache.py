"""The ONNX engine's KV cache: the whole batch in the one block that fused attention needs."""

from collections.abc import Hashable

import numpy as np

from omni_ray.payload import Array

STEP = 256  # capacity grows by this many tokens


class BatchKVCache:
    """A KV `block` of [caches, rows, heads, capacity, head size]. Rows in use come first."""

    def __init__(
        self, caches: int, heads: int, head_size: int, least: int = STEP, dtype: type = np.float32
    ) -> None:
        self.block: Array = np.zeros((caches, 1, heads, least, head_size), dtype)
        self.keys: list[Hashable] = []
        self.lengths: list[int] = []
        self._min_capacity = least

    def row(self, key: Hashable) -> int:
        if key not in self.keys:
            self.keys.append(key)
            self.lengths.append(0)
        return self.keys.index(key)

    def fill(self, key: Hashable, held: Array) -> None:
        """Start a row with `[caches, heads, tokens, head size]`."""
        row, length = self.row(key), held.shape[2]
        self.reserve(length)
        self.block[:, row, :, :length] = held
        self.lengths[row] = length

    def reserve(self, length: int) -> None:
        """Make room for every row to hold this many tokens. May replace `block`."""
        _, rows, _, capacity, _ = self.block.shape
        needed = rows if len(self.keys) <= rows else 1 << (len(self.keys) - 1).bit_length()
        if needed > rows or length > capacity:
            self._resize(needed, max(capacity, -(-length // STEP) * STEP))

    def release(self, key: Hashable) -> None:
        if key not in self.keys:
            return
        row = self.keys.index(key)
        last_key, last_length = self.keys.pop(), self.lengths.pop()
        if row < len(self.keys):
            self.keys[row], self.lengths[row] = last_key, last_length
            self.block[:, row, :, :last_length] = self.block[:, len(self.keys), :, :last_length]
        # Give back what one long conversation took.
        needed = (max(self.lengths, default=0) // STEP + 1) * STEP
        if self.block.shape[3] > 2 * max(needed, self._min_capacity):
            self._resize(max(len(self.keys), 1), max(needed, self._min_capacity))

    def _resize(self, rows: int, capacity: int) -> None:
        caches, _, heads, _, head_size = self.block.shape
        block = np.zeros((caches, rows, heads, capacity, head_size), self.block.dtype)
        for row, length in enumerate(self.lengths):
            if length:
                block[:, row, :, :length] = self.block[:, row, :, :length]
        self.block = block
