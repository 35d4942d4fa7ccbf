"""Prefix caching: keeps recent prompts' KV, so a conversation is not prefilled again each turn."""

from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from omni_ray.payload import Array

Held = TypeVar("Held")
# Tokens that are always prefilled. One alone takes other kernels, and a reply must not depend on
# what was cached. For the same reason, a reply's own KV is not cached.
LEFT_TO_READ = 2
BLOCK_TOKENS = 64


@dataclass(eq=False)
class _Block(Generic[Held]):
    """The KV of some consecutive tokens. Only a full block has children."""

    start: int
    keys: Array
    kv: Held
    siblings: dict[bytes, "_Block[Held]"]  # the parent's children, with this block among them
    children: dict[bytes, "_Block[Held]"] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + len(self.keys)


class PrefixCache(Generic[Held]):
    """A tree of KV blocks, in which prompts share their common start. See `Prompt.cache_keys`.

    It holds its longest prompt, and so many `tokens` besides; with 0, nothing. So the latest prompt
    is always whole. Prompts that were used longest ago go first, from their ends.
    """

    def __init__(self, tokens: int, block_size: int = BLOCK_TOKENS) -> None:
        self.size = 0  # tokens
        self._budget, self._block_size = tokens, block_size
        self._roots: dict[bytes, _Block[Held]] = {}
        # Least recently used first. A block comes before its parent, so the first is a leaf.
        self._blocks = OrderedDict[_Block[Held], None]()

    def find(self, keys: Array, length: int) -> tuple[int, list[tuple[int, Held]]]:
        """How many tokens of a prompt of this `length` are cached, and their blocks by position.

        The last block may hold more tokens than that.
        """
        count, path = self._match(keys[: max(length - LEFT_TO_READ, 0)])
        self._touch(path)
        return count, [(block.start, block.kv) for block in path]

    def keep(self, keys: Array, copy: Callable[[int, int], Held]) -> None:
        """Cache tokens that are prefilled. `copy(start, end)` gives one new block's KV."""
        if not self._budget:
            return
        count, path = self._match(keys)
        first = count - count % self._block_size
        if count == len(keys):
            first = count
        elif first < count and (partial := path.pop()).end == count:
            self._remove(partial)  # our own block in its place has all its tokens, and more
        try:
            for start in range(first, len(keys), self._block_size):
                own = keys[start : start + self._block_size].copy()
                siblings = path[-1].children if path else self._roots
                path.append(_Block(start, own, copy(start, start + len(own)), siblings))
                siblings[own.tobytes()] = path[-1]
                self.size += len(own)
        finally:  # a copy may run out of memory
            self._touch(path)
            self._evict()

    def _match(self, keys: Array) -> tuple[int, list[_Block[Held]]]:
        """The length of the longest cached prefix, and the blocks that it lies in."""
        path, choices = list[_Block[Held]](), self._roots
        for start in range(0, len(keys), self._block_size):
            wanted = keys[start : start + self._block_size]
            if (block := choices.get(wanted.tobytes())) is None:
                shared = {other: common_length(wanted, other.keys) for other in choices.values()}
                if not any(shared.values()):
                    return start, path
                best = max(shared, key=shared.__getitem__)
                return start + shared[best], [*path, best]
            path.append(block)
            choices = block.children
        return len(keys), path

    def _touch(self, path: list[_Block[Held]]) -> None:
        for block in reversed(path):
            self._blocks[block] = None
            self._blocks.move_to_end(block)

    def _evict(self) -> None:
        while (excess := self.size - self._budget) > 0:
            if any(block.end >= excess for block in reversed(self._blocks)):
                return  # what is over the budget is one prompt
            self._remove(next(iter(self._blocks)))

    def _remove(self, leaf: _Block[Held]) -> None:
        del self._blocks[leaf], leaf.siblings[leaf.keys.tobytes()]
        self.size -= len(leaf.keys)


def most_cached(tokens: int, longest: int) -> int:
    """The bound on a `PrefixCache(tokens)` whose prompts are at most so long, for a memory plan."""
    return tokens + longest if tokens else 0


def common_length(first: Array, second: Array) -> int:
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())
