"""The results that were used last, up to a total size."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Recent(Generic[K, V]):
    """For one thread. The newest always stays."""

    def __init__(self, room: int, size: Callable[[V], int] = lambda _: 1) -> None:
        self._room, self._size = room, size
        self._values: dict[K, V] = {}

    def get(self, key: K, make: Callable[[], V]) -> V:
        if key in self._values:
            self._values[key] = self._values.pop(key)
        else:
            self._values[key] = value = make()
            self._room -= self._size(value)
        while self._room < 0 and len(self._values) > 1:
            self._room += self._size(self._values.pop(next(iter(self._values))))
        return self._values[key]
