"""The ONNX engine's KV cache for language models: a budget of tokens, and shared prefixes.

Fused attention needs the whole batch in one dense block, so the paging is left to the kernel. Each
row has a whole context of virtual memory, and takes only the pages that it writes. Rows with a
common prefix are copy-on-write views of one file that holds it.

The prefix cache borrows a running row's blocks, and gets its own copy only when the row is
released. So a long prompt is never in memory twice.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO
from weakref import WeakKeyDictionary

import numpy as np

from omni_ray.engines.onnx import virtual_memory
from omni_ray.engines.onnx.kv_cache import STEP
from omni_ray.engines.prefix_cache import BLOCK_TOKENS, common_length
from omni_ray.engines.prompt_lookup import DRAFTED_STEP
from omni_ray.payload import Array

LEAST_SHARED = 256  # tokens; fewer are not worth a file


@dataclass(eq=False)
class CachedKV:
    """One block of the prefix cache."""

    array: Array  # [caches, heads, tokens, head size]


CachedBlocks = Sequence[tuple[int, CachedKV]]  # by position


@dataclass(eq=False)
class _Prefix:
    keys: Array  # see `Prompt.cache_keys`
    # Its file also gets a page of zeros for each one that a row copies, so it grows with them.
    tokens: int
    file: BinaryIO | None = None  # written when it is first needed


@dataclass
class _Row:
    number: int
    keys: Array
    prefix: _Prefix | None
    shared: int  # tokens
    reserved: int = 0  # with those that it shares
    # The views that have not been evicted, each with untouched memory for its copy.
    lent: WeakKeyDictionary[CachedKV, Array] = field(default_factory=WeakKeyDictionary)


class SharedKVCache:
    """A KV `block` of [caches, rows, heads, capacity, head size]. A key keeps its row."""

    def __init__(
        self, caches: int, heads: int, head_size: int, rows: int, context: int, budget: int
    ) -> None:
        # Attention wants room after the longest row for the most tokens that any row is fed.
        capacity = ((context + DRAFTED_STEP) // STEP + 1) * STEP
        self.block = virtual_memory.sparse_zeros((caches, rows, heads, capacity, head_size))
        self.keys: list[Hashable] = [None] * rows
        self.lengths = [0] * rows
        self._budget = budget
        self._rows: dict[Hashable, _Row] = {}

    @property
    def used(self) -> int:
        """The tokens that count against the budget."""
        own = sum(row.reserved - row.shared for row in self._rows.values())
        return own + sum(prefix.tokens for prefix in self._prefixes())

    def row(self, key: Hashable) -> int:
        return self._rows[key].number

    def __contains__(self, key: Hashable) -> bool:
        return key in self._rows

    def add(self, key: Hashable, keys: Array, cached: int) -> None:
        """Give a prompt a row, of whose first `cached` tokens it may share some."""
        self._rows[key] = _Row(self.keys.index(None), keys, *self._prefix_for(keys, cached))
        self._rows[key].reserved = self._rows[key].shared
        self.keys[self.row(key)] = key

    def try_reserve(self, key: Hashable, tokens: int) -> bool:
        """Count a row as so many tokens, or return False if that would exceed the budget."""
        row = self._rows[key]
        growth = max(tokens - row.reserved, 0)
        prefix_growth = max(tokens - row.prefix.tokens, 0) if row.prefix else 0
        if self.used + growth + prefix_growth > self._budget:
            return False
        row.reserved += growth
        if row.prefix:
            row.prefix.tokens += prefix_growth
        return True

    def fill(self, key: Hashable, count: int, blocks: CachedBlocks) -> None:
        """Start a row with so many tokens from the prefix cache."""
        row = self._rows[key]
        own = self.block[:, row.number]
        if prefix := row.prefix:
            if not prefix.file:
                prefix.file, array = virtual_memory.sparse_file(own.shape)
                _copy(blocks, array, 0, len(prefix.keys))
            for number, cache in enumerate(own):
                virtual_memory.map_file(cache, prefix.file, number * cache.nbytes)
        _copy(blocks, own, row.shared, count)
        self.lengths[row.number] = count

    def lend(self, key: Hashable, first: int, end: int) -> CachedKV:
        """These positions of a row, for the prefix cache. They outlive the row."""
        row = self._rows[key]
        kv = CachedKV(self.block[:, row.number, :, first:end])
        row.lent[kv] = np.empty(kv.array.shape, np.float32)  # now, as `release` must not fail
        return kv

    def reserve(self, length: int) -> None:
        """Every row already has the addresses for a whole context."""

    def release(self, key: Hashable) -> None:
        if not (row := self._rows.pop(key, None)):
            return
        if self.lengths[row.number] or row.reserved > row.shared:  # or else it is untouched
            self._free(row)
        self.keys[row.number], self.lengths[row.number] = None, 0
        if row.prefix and row.prefix.file and row.prefix not in self._prefixes():
            row.prefix.file.close()

    def _free(self, row: _Row) -> None:
        """The lent blocks are copied a cache at a time, as that cache's pages are given back."""
        copies = dict(row.lent)
        for number, cache in enumerate(self.block[:, row.number]):
            for kv, copy in copies.items():
                copy[number] = kv.array[number]
            virtual_memory.free(cache)
        for kv, copy in copies.items():
            kv.array = copy

    def _prefixes(self) -> set[_Prefix]:
        return {row.prefix for row in self._rows.values() if row.prefix}

    def _prefix_for(self, keys: Array, cached: int) -> tuple[_Prefix | None, int]:
        """The prefix to share, and how much of it. One is made when a second row needs it."""

        def shareable(other: Array) -> int:
            return common_length(keys[:cached], other) // BLOCK_TOKENS * BLOCK_TOKENS

        least = max(LEAST_SHARED, len(keys) // 2)  # or the file's growth would outweigh the gain
        best = max(self._prefixes(), key=lambda prefix: shareable(prefix.keys), default=None)
        existing = shareable(best.keys) if best else 0
        possible = max((shareable(row.keys) for row in self._rows.values()), default=0)
        if possible >= max(2 * existing, least):  # a new file costs a copy of the whole prefix
            return _Prefix(keys[:possible], possible), possible
        return (best, existing) if existing >= least else (None, 0)


def _copy(blocks: CachedBlocks, into: Array, first: int, end: int) -> None:
    """Copy these positions from the blocks. `first` is at the start of one."""
    for start, kv in blocks:
        if first <= start < end:
            part = kv.array[:, :, : end - start]
            into[:, :, start : start + part.shape[2]] = part
