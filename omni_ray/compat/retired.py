"""Released names that have no successor. Nothing in omni-ray uses them; see `moved.toml`."""

import gc
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
SWEEP_SECONDS = 10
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


def sweep_garbage() -> None:
    gc.collect()
    gc.freeze()


async def cast(service: Any, job: Any, voice: Any, param: str) -> Any:
    return await service.voice_resolver.resolve(job, voice, param)


async def named_voice(service: Any, name: str, param: str) -> Any:
    return await service.voice_resolver.lookup(name, param)


async def with_text(service: Any, job: Any, sample: Any) -> Any:
    return sample and await service.voice_resolver.with_transcript(job, sample)
