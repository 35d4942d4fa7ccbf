"""A paged KV cache: one pool of a fixed size, handed out to sequences in blocks."""

import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from omni_ray.payload import Array
from omni_ray.runtime.device import Placement

BLOCK = 64  # tokens
_arrivals = itertools.count()


@dataclass(eq=False)
class PagedCache:
    """One sequence's blocks in a pool. They are freed when it is, or by `KVPool.release`."""

    length: int = 0  # tokens
    first: int = 0  # the position at which `blocks` start; a sliding window frees earlier ones
    blocks: list[int] = field(default_factory=list)
    arrival: int = field(default_factory=_arrivals.__next__)

    def slots(self, start: int, end: int) -> Array:
        """Where the tokens at these positions are in the pool."""
        block, offset = divmod(start - self.first, BLOCK)
        blocks = np.array(self.blocks[block : blocks_for(end - self.first)], np.int64)
        return (blocks[:, None] * BLOCK + np.arange(BLOCK)).ravel()[offset : offset + end - start]


@dataclass(frozen=True)
class KVShape:
    layers: int
    heads: int
    head_size: int
    window: int | None = None  # if every layer has a sliding one

    def token_bytes(self, dtype: torch.dtype) -> int:
        return 2 * self.layers * self.heads * self.head_size * dtype.itemsize


class KVPool:
    """`kv` is `[layers, 2, slots, heads, size]`. It never moves, as CUDA graphs hold its address.

    One thread may reserve blocks, and any may free them. Block 0 takes the padding's writes.
    """

    def __init__(self, shape: KVShape, tokens: int, place: Placement) -> None:
        count = blocks_for(tokens)
        self.tokens, self._window = count * BLOCK, shape.window
        size = shape.layers, 2, self.tokens + BLOCK, shape.heads, shape.head_size
        self.kv = torch.empty(size, dtype=place.dtype, device=place.device)
        self._free = np.pad(np.ones(count, bool), 1)  # for block 0, and one past the last
        self._holders = weakref.WeakSet[PagedCache]()
        # A new run of blocks starts at the first free one of 0, 1/2, 1/4, 3/4... of the pool. That
        # leaves it room to grow in one piece, which a CPU can read without copying.
        self._starts = 1 + _by_halving(count)

    @property
    def free_tokens(self) -> int:
        return int(np.count_nonzero(self._free)) * BLOCK

    def reserve(self, cache: PagedCache, tokens: int, preempt: bool = False) -> bool:
        """Give a cache room for so many tokens in all, or return False.

        With `preempt`, caches that arrived later lose their contents, if that makes enough room.
        The oldest sequence can then always go on, so sequences never wait for one another for ever.
        """
        self._slide(cache)
        if (missing := blocks_for(tokens - cache.first) - len(cache.blocks)) <= 0:
            return True
        shortfall = missing - self.free_tokens // BLOCK
        if shortfall > 0 and not (preempt and self._preempt(cache, shortfall)):
            return False
        if cache not in self._holders:
            self._holders.add(cache)
            weakref.finalize(cache, _give_back, self._free, cache.blocks)
        for _ in range(missing):
            block = cache.blocks[-1] + 1 if cache.blocks else 0
            if not self._free[block]:
                block = int(self._starts[self._free[self._starts].argmax()])
            self._free[block] = False
            cache.blocks.append(block)
        return True

    def release(self, cache: PagedCache) -> None:
        _give_back(self._free, cache.blocks)
        cache.length = cache.first = 0

    def read(self, cache: PagedCache, start: int, end: int) -> Tensor:
        """A copy of a cache's tokens from the start of one block, and within it."""
        return self.kv.narrow(2, cache.blocks[start // BLOCK] * BLOCK, end - start).clone()

    def write(self, cache: PagedCache, tokens: int, blocks: Iterable[tuple[int, Tensor]]) -> None:
        """Give an empty cache, which has the room, so many tokens: what `read` gave, by start."""
        for start, kv in blocks:
            self.kv.narrow(2, cache.blocks[start // BLOCK] * BLOCK, kv.shape[2]).copy_(kv)
        cache.length = tokens

    def _slide(self, cache: PagedCache) -> None:
        if self._window and (stale := (cache.length - self._window - cache.first) // BLOCK) > 0:
            self._free[cache.blocks[:stale]] = True
            del cache.blocks[:stale]
            cache.first += stale * BLOCK

    def _preempt(self, cache: PagedCache, blocks: int) -> bool:
        newer = [other for other in self._holders if other.arrival > cache.arrival]
        if sum(len(other.blocks) for other in newer) < blocks:
            return False
        newer.sort(key=lambda other: other.arrival)
        while blocks > 0:
            blocks -= len((victim := newer.pop()).blocks)
            self.release(victim)
        return True


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK)


@contextmanager
def rollback_on_error(caches: Sequence[PagedCache]) -> Iterator[None]:
    """Undo a batch's step if any part of it fails, so that each request can be retried alone."""
    lengths = [cache.length for cache in caches]
    try:
        yield
    except Exception:
        for cache, length in zip(caches, lengths, strict=True):
            cache.length = length
        raise


def _give_back(free: Array, blocks: list[int]) -> None:
    free[blocks] = True
    blocks.clear()


def _by_halving(count: int) -> Array:
    """The numbers below `count`, each midway between earlier ones: in bit-reversed order."""
    order = np.zeros(1, np.int64)
    while len(order) < count:
        order = np.concatenate([2 * order, 2 * order + 1])
    return order[order < count]
