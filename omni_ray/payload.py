"""`Payload`, the read-only mapping that crosses a stage boundary, and `Message`, its typed form."""

import dataclasses
import json
import typing
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Self, TypeVar, get_args, get_origin, is_typeddict

import numpy as np

from omni_ray.errors import BadPayload

T = TypeVar("T")
D = TypeVar("D")
Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]  # from numpy 2.5, `NDArray` is no class

# Large tensors go in a mapping under this key. Between stages it is a Reference.
BULK = "bulk"


@dataclass(eq=False)
class Reference:
    """A handle to a chunk's bulk, which the gateway passes on without fetching."""

    handle: object
    remake: Callable[[], Awaitable["Reference"]] | None = None
    suspected: Callable[[], bool] = lambda: False  # whether its producer's node may be gone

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
    _fields: dict[str, Any]

    def __init__(self, fields: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        given: Mapping[str, Any] = fields._fields if isinstance(fields, Payload) else fields or {}
        merged = {**given, **more}
        self._fields = {k: _normalise(k, v) for k, v in merged.items() if v is not None}
        if "sample_rate" in self or isinstance(self._fields.get("audio"), np.ndarray):
            self.need("sample_rate", int)

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields  # Mapping's own is slow: it catches a KeyError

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
        return _checked(key, self._fields[key], kind)

    def option(self, key: str, kind: type[T], default: D) -> T | D:
        return self.need(key, kind) if key in self._fields else default

    def array(self, key: str) -> Array:
        return self.need(key, np.ndarray)

    @property
    def bulk(self) -> "Payload":
        return self.need(BULK, Payload)


@typing.dataclass_transform(kw_only_default=True, frozen_default=True)
class Message(Payload):
    """A payload with declared fields. Each subclass is a frozen dataclass with keyword arguments.

    It travels as a plain Payload, so the gateway never needs a family's classes, and `of` types it
    again at the other end. A field that was not given reads as its default, and does not travel.
    A TypedDict field travels as JSON text, which keeps its nulls and lists as they are.
    """

    bulk: Any = None  # a subclass that carries bulk declares its type

    def __init_subclass__(cls) -> None:
        dataclass(cls, init=False, repr=False, eq=False, frozen=True, kw_only=True)

    def __init__(self, **values: Any) -> None:
        declared = _declared_fields(type(self))
        if unknown := values.keys() - declared.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        for name, value in values.items():
            if is_typeddict(declared[name].kind):
                values[name] = json.dumps(value)
        self._bind(Payload(values))

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> Self:
        """Check a payload against this type. Fields that it does not declare stay as keys."""
        if isinstance(fields, cls):
            return fields
        message = cls.__new__(cls)
        message._bind(fields if isinstance(fields, Payload) else Payload(fields))
        return message

    @classmethod
    def required_fields(cls) -> list[str]:
        return [name for name, field in _declared_fields(cls).items() if field.required]

    def carrying(self, other: "Message") -> Self:
        """This message with another's fields as well, for a chunk that has two readers."""
        return self.of(Payload(self, **other))

    def _bind(self, payload: Payload) -> None:
        object.__setattr__(self, "_fields", payload._fields)
        vars(self)[BULK] = payload._fields.get(BULK)
        for name, field in _declared_fields(type(self)).items():
            if name in payload._fields:
                vars(self)[name] = _typed(name, payload._fields[name], field.kind)
            elif field.required:
                raise BadPayload(f"{payload!r} lacks the field '{name}'")


@dataclass(frozen=True)
class _DeclaredField:
    kind: Any  # without `| None`
    required: bool


@cache
def _declared_fields(message: Any) -> dict[str, _DeclaredField]:
    hints, declared = typing.get_type_hints(message), {}
    for field in dataclasses.fields(message):
        kind, required = hints[field.name], field.default in (dataclasses.MISSING, None)
        if get_origin(kind) in (typing.Union, UnionType):
            (kind,), required = set(get_args(kind)) - {NoneType}, False
        declared[field.name] = _DeclaredField(kind, required)
    return declared


def _typed(key: str, value: Any, kind: Any) -> Any:
    """A normalised value, as the type that its field declares."""
    if type(value) is kind:
        return value
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return _checked(key, value, type(arguments[0]))
    if origin is Sequence or (origin is tuple and arguments[-1] is ...):
        return tuple(_typed(key, item, arguments[0]) for item in _checked(key, value, tuple))
    if is_typeddict(kind):
        return json.loads(_checked(key, value, str))
    if origin is None and issubclass(kind, Message):
        return kind.of(_checked(key, value, Payload))
    return _checked(key, value, origin or kind)


def _checked(key: str, value: Any, kind: type[T]) -> T:
    if kind is float and type(value) is int:
        value = float(value)
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise BadPayload(f"'{key}' must be {kind.__name__}, not {type(value).__name__}")
    return value


def split_batch(batch: Mapping[str, Any], size: int) -> list[Payload]:
    """Split a batch's output by request: each gets its row of every array, and all the scalars."""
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
    if type(value) in (int, str, float, bool):
        return value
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
