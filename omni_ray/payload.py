"""What crosses a stage boundary."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from omni_ray.errors import BadPayload

T = TypeVar("T")
D = TypeVar("D")
Array = NDArray[Any]

# Large tensors go in a mapping under this key. Between stages it is a Reference.
BULK = "bulk"


@dataclass(eq=False)
class Reference:
    """Stands in for a chunk's bulk while the gateway holds the chunk."""

    handle: object
    remake: Callable[[], Awaitable["Reference"]] | None = None
    doubted: Callable[[], bool] = lambda: False  # whether its producer's node may be gone

    def __reduce__(self) -> tuple[Any, ...]:
        # Only the gateway knows how to run the producer again.
        return Reference, (self.handle,)


class Payload(Mapping[str, Any]):
    """A read-only mapping of arrays, plain scalars, tuples and nested payloads.

    Values are normalised on the way in, so a reader meets one spelling of each: any
    mapping becomes a Payload, a list a tuple, a tensor a read-only array, and a
    zero-dimensional tensor a Python scalar. Fields set to None are left out.
    """

    __slots__ = ("_fields",)

    def __init__(self, fields: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        merged = {**(fields or {}), **more}
        self._fields = {k: _normalise(k, v) for k, v in merged.items() if v is not None}
        if "sample_rate" in self or isinstance(self.get("audio"), np.ndarray):
            self.need("sample_rate", int)

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        # Names only: values are users' words and voices, and a repr ends up in logs.
        return f"Payload({', '.join(self)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Payload, (self._fields,)

    def need(self, key: str, kind: type[T]) -> T:
        """The field, which must be there and of this type."""
        if key not in self._fields:
            raise BadPayload(f"{self!r} lacks the field '{key}'")
        value = self._fields[key]
        if kind is float and type(value) is int:
            value = float(value)
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            raise BadPayload(f"'{key}' must be {kind.__name__}, not {type(value).__name__}")
        return value

    def option(self, key: str, kind: type[T], default: D) -> T | D:
        return self.need(key, kind) if key in self._fields else default

    def array(self, key: str) -> Array:
        return self.need(key, np.ndarray)

    @property
    def bulk(self) -> "Payload":
        return self.need(BULK, Payload)


def split_batch(batch: Mapping[str, Any], size: int) -> list[Payload]:
    """One payload a request: its own row of each array or list, and all the scalars."""
    rows: list[dict[str, Any]] = [{} for _ in range(size)]
    for key, raw in batch.items():
        value = raw if isinstance(raw, Mapping) else _normalise(key, raw)
        if isinstance(value, Mapping):
            parts: Any = split_batch(value, size)
        elif isinstance(value, np.ndarray | tuple):
            if len(value) != size:
                raise BadPayload(f"'{key}' has {len(value)} rows in a batch of {size}")
            parts = value
        else:
            parts = [value] * size
        for row, part in zip(rows, parts, strict=True):
            row[key] = part
    return [Payload(row) for row in rows]


def _normalise(key: str, value: Any) -> Any:
    if isinstance(value, np.generic):  # before float, which numpy.float64 extends
        return value.item()
    if value is None or isinstance(value, int | float | str | bytes | Payload | Reference):
        return value
    if isinstance(value, Mapping):
        return Payload(value)
    if isinstance(value, list | tuple):
        return tuple(_normalise(key, item) for item in value)
    if hasattr(value, "__array__"):  # numpy's protocol, which CPU torch tensors follow
        array = np.asarray(value).view()
        array.flags.writeable = False
        return array.item() if array.ndim == 0 else array
    raise BadPayload(f"'{key}' is a {type(value).__name__}, which cannot cross a stage boundary")
