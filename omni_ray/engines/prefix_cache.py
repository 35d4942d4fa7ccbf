"""Prefix caching: keeps recent prompts' KV, so a conversation is not prefilled again each turn."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from omni_ray.engines.prompt import Prompt
from omni_ray.payload import Array

Held = TypeVar("Held")
# Tokens that are always prefilled. One alone takes other kernels, and a reply must not depend on
# what was cached. For the same reason, a reply's own KV is not cached.
LEFT_TO_READ = 2


class PrefixCache(Generic[Held]):
    """An LRU cache of so many `tokens`, looked up by the longest common prefix."""

    def __init__(self, tokens: int) -> None:
        self._capacity = tokens
        self._entries: list[tuple[Array, Held]] = []  # least recently used first

    def find(self, prompt: Prompt) -> tuple[int, Held | None]:
        """How many of the prompt's tokens are cached, and a KV cache that has at least those."""
        tokens = _text_prefix(prompt)[: max(len(prompt.tokens) - LEFT_TO_READ, 0)]
        counts = [_common_length(tokens, cached) for cached, _ in self._entries]
        if prompt.wants_states or not any(counts):
            return 0, None
        return max(counts), self._entries[counts.index(max(counts))][1]

    def keep(self, prompt: Prompt, copy: Callable[[int], Held]) -> None:
        """Cache a prompt that was just prefilled. `copy(n)` gives the KV of its first n tokens."""
        if not len(tokens := _text_prefix(prompt)[: self._capacity]):
            return
        for number, (cached, _) in enumerate(self._entries):
            if _common_length(tokens, cached) == len(tokens):
                self._entries.append(self._entries.pop(number))
                return
        self._entries = [e for e in self._entries if _common_length(tokens, e[0]) < len(e[0])]
        while sum(len(cached) for cached, _ in self._entries) + len(tokens) > self._capacity:
            del self._entries[0]
        self._entries.append((tokens, copy(len(tokens))))


def _text_prefix(prompt: Prompt) -> Array:
    """The tokens before any media, since placeholders look alike whatever they stand for."""
    return np.array(prompt.tokens[: prompt.media[0].start if prompt.media else None])


def _common_length(first: Array, second: Array) -> int:
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())
