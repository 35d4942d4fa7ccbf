"""Released names that have no successor. Nothing in omni-ray uses them; see `moved.toml`."""

import gc
import re
from collections.abc import Callable, Hashable
from itertools import takewhile
from operator import eq
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
SWEEP_SECONDS = 10
# Parts of the pattern that once recognised any order to read aloud.
VERB = r"(read|repeat|say|speak)( out| back)?"
OBJECT = r"(\S+ ){0,3}?(text|message|input|words|this|it|following)( back)?"
FAITHFULLY = r"(aloud|out loud|verbatim|word for word|exactly)"
MORE_TO_DO = re.compile(r"\b(and|then|when|if|before|after|what)\b|:\s*\S", re.IGNORECASE)
SAME = [set(group.split()) for group in ("he iw", "id in", "jv jw", "no nb", "tl fil filipino")]
SAME += [{"zh", "cmn", "mandarin"}, {"my", "burmese"}, {"nl", "flemish"}]
SAME += [{"es", "castilian"}, {"fa", "farsi"}]


class Recent(Generic[K, V]):
    """An LRU cache with a total size, in which the newest value always stays."""

    def __init__(self, room: int, size: Callable[[V], int] = lambda _: 1) -> None:
        self._values = LRUCache[K, V](room, lambda value: min(size(value), room))

    def get(self, key: K, make: Callable[[], V]) -> V:
        if key not in self._values:
            self._values[key] = make()
        return self._values[key]


class Prefixes(Generic[V]):
    """An LRU cache of so many `tokens` of whole prompts' KV, each up to its first media."""

    def __init__(self, tokens: int) -> None:
        self._values = LRUCache[tuple[int, ...], tuple[int, V]](tokens, lambda entry: entry[0])

    def find(self, prompt: Any) -> tuple[int, V | None]:
        tokens = self._text(prompt)[: max(len(prompt.tokens) - 2, 0)]
        count, kept = self._closest(tokens)
        return (count, self._values[kept][1]) if count and not prompt.wants_states else (0, None)

    def keep(self, prompt: Any, copy: Callable[[int], V]) -> None:
        tokens = self._text(prompt)[: int(self._values.maxsize)]
        count, kept = self._closest(tokens)
        if count == len(tokens):
            self._values.get(kept)  # which counts as a use
            return
        if count == len(kept):
            self._values.pop(kept, None)
        self._values[tokens] = len(tokens), copy(len(tokens))

    def _closest(self, tokens: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        counts = ((sum(takewhile(bool, map(eq, tokens, kept))), kept) for kept in self._values)
        return max(counts, default=(0, ()))

    @staticmethod
    def _text(prompt: Any) -> tuple[int, ...]:
        return tuple(prompt.tokens[: prompt.media[0].start if prompt.media else None])


def sweep_garbage() -> None:
    gc.collect()
    gc.freeze()


async def cast(service: Any, job: Any, voice: Any, param: str) -> Any:
    return await service.voice_resolver.resolve(job, voice, param)


async def named_voice(service: Any, name: str, param: str) -> Any:
    return await service.voice_resolver.lookup(name, param)


async def with_text(service: Any, job: Any, sample: Any) -> Any:
    return sample and await service.voice_resolver.with_transcript(job, sample)
