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
from omni_ray.runtime.priority import Priority, call_priority

BLOCK = 64  # tokens
_arrivals = itertools.count()


@dataclass(eq=False)
class PagedCache:
    """One sequence's blocks in a pool. They are freed when it is, or by `KVPool.release`."""

    length: int = 0  # tokens
    first: int = 0  # the position at which `blocks` start; a sliding window frees earlier ones
    blocks: list[int] = field(default_factory=list)
    # The order of claims to a full pool.
    seniority: tuple[Priority, int] = field(
        default_factory=lambda: (call_priority.get(), next(_arrivals))
    )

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
        # How many caches have each block. Block 0, and one past the last, are never free.
        self._users = np.pad(np.zeros(count, np.int32), 1, constant_values=1)
        self._holders = weakref.WeakSet[PagedCache]()
        # A new run of blocks starts at the first free one of 0, 1/2, 1/4, 3/4... of the pool. That
        # leaves it room to grow in one piece, which a CPU can read without copying.
        self._starts = 1 + _by_halving(count)

    @property
    def free_tokens(self) -> int:
        return int(np.count_nonzero(self._users == 0)) * BLOCK

    def reserve(self, cache: PagedCache, tokens: int, preempt: bool = False) -> bool:
        """Give a cache room for so many tokens in all, or return False.

        With `preempt`, less senior caches lose their contents, if that makes enough room. The
        most senior sequence can then always go on, so none waits for another for ever.
        """
        self._slide(cache)
        if (missing := blocks_for(tokens - cache.first) - len(cache.blocks)) <= 0:
            return True
        shortfall = missing - self.free_tokens // BLOCK
        if shortfall > 0 and not (preempt and self._preempt(cache, shortfall)):
            return False
        self._hold(cache)
        for _ in range(missing):
            block = cache.blocks[-1] + 1 if cache.blocks else 0
            if self._users[block]:
                block = int(self._starts[self._users[self._starts].argmin()])
            self._users[block] = 1
            cache.blocks.append(block)
        return True

    def share(self, cache: PagedCache, other: PagedCache, tokens: int) -> None:
        """Start an empty cache with the whole blocks among another's first `tokens`."""
        self._hold(cache)
        cache.blocks += other.blocks[: tokens // BLOCK]
        cache.length = len(cache.blocks) * BLOCK
        self._users[cache.blocks] += 1

    def release(self, cache: PagedCache) -> None:
        _give_back(self._users, cache.blocks)
        cache.length = cache.first = 0

    def read(self, cache: PagedCache, start: int, end: int) -> Tensor:
        """A copy of a cache's tokens from the start of one block, and within it."""
        return self.kv.narrow(2, cache.blocks[start // BLOCK] * BLOCK, end - start).clone()

    def write(self, cache: PagedCache, tokens: int, blocks: Iterable[tuple[int, Tensor]]) -> None:
        """Fill a cache, which has the room, to so many tokens with what `read` gave, by start."""
        for start, kv in blocks:
            self.kv.narrow(2, cache.blocks[start // BLOCK] * BLOCK, kv.shape[2]).copy_(kv)
        cache.length = tokens

    def _hold(self, cache: PagedCache) -> None:
        if cache not in self._holders:
            self._holders.add(cache)
            weakref.finalize(cache, _give_back, self._users, cache.blocks)

    def _slide(self, cache: PagedCache) -> None:
        if self._window and (stale := (cache.length - self._window - cache.first) // BLOCK) > 0:
            self._users[cache.blocks[:stale]] -= 1
            del cache.blocks[:stale]
            cache.first += stale * BLOCK

    def _preempt(self, cache: PagedCache, blocks: int) -> bool:
        juniors = [other for other in self._holders if other.seniority > cache.seniority]
        if sum(len(other.blocks) for other in juniors) < blocks:
            return False
        juniors.sort(key=lambda other: other.seniority)
        while blocks > 0:
            blocks -= len((victim := juniors.pop()).blocks)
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


def _give_back(users: Array, blocks: list[int]) -> None:
    users[blocks] -= 1
    blocks.clear()


def _by_halving(count: int) -> Array:
    """The numbers below `count`, each midway between earlier ones: in bit-reversed order."""
    order = np.zeros(1, np.int64)
    while len(order) < count:
        order = np.concatenate([2 * order, 2 * order + 1])
    return order[order < count]
