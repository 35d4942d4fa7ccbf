"""The keys and values of recent prompts, so that a conversation is not read again each turn."""

from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np

from omni_ray.engines.prompt import Prompt
from omni_ray.payload import Array

Held = TypeVar("Held")
# One token alone takes other kernels, and a reply must not depend on what was kept.
# For the same reason, a reply's own keys and values are not kept.
LEFT_TO_READ = 2


class PrefixCache(Generic[Held]):
    def __init__(self, tokens: int) -> None:
        self._room = tokens
        self._kept: list[tuple[Array, Held]] = []  # the one used longest ago comes first

    def find(self, prompt: Prompt) -> tuple[int, Held | None]:
        """How many of the prompt's tokens are known, and what holds at least those."""
        tokens = _text(prompt)[: max(len(prompt.tokens) - LEFT_TO_READ, 0)]
        counts = [_shared(tokens, kept) for kept, _ in self._kept]
        if prompt.wants_states or not any(counts):
            return 0, None
        return max(counts), self._kept[counts.index(max(counts))][1]

    def keep(self, prompt: Prompt, copy: Callable[[int], Held]) -> None:
        """`copy` gives the keys and values of so many tokens of a prompt that was just read."""
        if not len(tokens := _text(prompt)[: self._room]):
            return
        for number, (kept, _) in enumerate(self._kept):
            if _shared(tokens, kept) == len(tokens):
                self._kept.append(self._kept.pop(number))
                return
        self._kept = [entry for entry in self._kept if _shared(tokens, entry[0]) < len(entry[0])]
        while sum(len(kept) for kept, _ in self._kept) + len(tokens) > self._room:
            del self._kept[0]
        self._kept.append((tokens, copy(len(tokens))))


def _text(prompt: Prompt) -> Array:
    """Placeholders look alike whatever they stand for, so a prefix ends at the first."""
    return np.array(prompt.tokens[: prompt.media[0].start if prompt.media else None])


def _shared(first: Array, second: Array) -> int:
    size = min(len(first), len(second))
    return int(np.append(first[:size] != second[:size], True).argmax())
