"""API keys: their names and limits, from the environment and from a file that may change."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, StringConstraints, ValidationError, field_validator

from omni_ray.config import Settings
from omni_ray.errors import ConfigError
from omni_ray.local_only import users_path

logger = logging.getLogger(__name__)
FILE_VARIABLE = "OMNI_RAY_API_KEYS_FILE"
REREAD_SECONDS = 1
# A name goes in logs, labels and headers. One that looks like a key is a key in the wrong place.
NAME = re.compile(r"(?!sk-)[A-Za-z0-9][A-Za-z0-9_.@+-]{0,63}")
NAME_RULE = "a name is up to 64 ASCII letters, digits and `_.@+-`, and does not start with `sk-`"
YAML_NULLS = ("~", "null", "Null", "NULL")
Limit = Annotated[int, Field(gt=0, le=10**15)]
KeyValue = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[!-~]+$")]


class KeysFileMissing(ConfigError):
    """The keys file does not exist."""


class KeyLimits(Settings):
    """What one key may use of one gateway replica. None is no limit."""

    requests: Limit | None = None  # at once
    sessions: Limit | None = None
    requests_per_minute: Limit | None = None
    tokens_per_minute: Limit | None = None
    priority: Literal["live", "interactive", "bulk"] = "live"  # the highest that it gets


class KeyEntry(KeyLimits):
    """One name's entry in the keys file. It has several values while one replaces another."""

    key: Annotated[list[KeyValue], Field(min_length=1, repr=False)]

    @field_validator("key", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


@dataclass(frozen=True)
class ClientKey:
    """A key that a client may present. Only a digest of its value is kept."""

    name: str
    digest: bytes = field(repr=False)
    limits: KeyLimits = field(default_factory=KeyLimits)


class KeyRing:
    """The keys that a gateway accepts. A file that stops being valid leaves its last good keys."""

    def __init__(self, values: Iterable[str] = (), file: Path | None = None) -> None:
        """Raises ConfigError if the file is not valid, or is missing and there are no `values`."""
        self._unnamed = {
            digest(value): ClientKey(_name_for(value), digest(value)) for value in values
        }
        self.required = bool(self._unnamed or file)  # whatever becomes of the file
        self._file = file
        self._keys = self._unnamed
        self._names = frozenset(key.name for key in self._keys.values())
        self._content: bytes | None = None
        self._problem = ""
        self._read_at = time.monotonic()
        try:
            if file:
                self._load(file)
        except KeysFileMissing as error:  # an optional Secret, which may yet be made
            if not self._unnamed:
                raise
            self._problem = error.message
            logger.info("%s; serving OMNI_RAY_API_KEYS until it appears", error.message)

    @property
    def keys(self) -> Mapping[bytes, ClientKey]:
        """Each key, by its digest."""
        self._refresh()
        return self._keys

    @property
    def names(self) -> frozenset[str]:
        self._refresh()
        return self._names

    def find(self, value: str) -> ClientKey | None:
        # Only digests are compared, so the time that this takes says nothing of any value.
        return self.keys.get(digest(value))

    def _refresh(self) -> None:
        if not self._file or time.monotonic() - self._read_at < REREAD_SECONDS:
            return
        self._read_at = time.monotonic()
        try:
            self._load(self._file)
        except ConfigError as error:
            if error.message != self._problem:
                logger.warning("keeping the last good API keys: %s", error.message)
            self._problem = error.message

    def _load(self, file: Path) -> None:
        """By path and by content, since Kubernetes updates a Secret by swapping a symlink."""
        try:
            content = file.read_bytes()
            if content == self._content:
                return
            self._content = content
            named = parse_keys(content)
        except OSError as error:
            self._content = None
            kind = KeysFileMissing if isinstance(error, FileNotFoundError) else ConfigError
            # Not the path, which may be a key that was put in the wrong variable.
            raise kind(f"cannot read the file in {FILE_VARIABLE}: {error.strerror}") from None
        except ConfigError as error:
            raise ConfigError(f"{file}: {error.message}") from None
        self._keys, self._problem = self._unnamed | named, ""
        self._names = frozenset(key.name for key in self._keys.values())
        logger.info("read %d API keys from %s", len(named), file)


def keys_from_environment() -> list[str]:
    return os.environ.get("OMNI_RAY_API_KEYS", "").replace(",", " ").split()


def keys_file() -> Path | None:
    """The file that the environment names, if any."""
    path = os.environ.get(FILE_VARIABLE, "").strip()
    return users_path(path) if path else None


def parse_keys(content: bytes) -> dict[bytes, ClientKey]:
    """A keys file's keys, by digest. An error gives a line's number, and never any of its text."""
    keys: dict[bytes, ClientKey] = {}
    for line, name, fields in _entries(content):
        if not NAME.fullmatch(name):
            raise ConfigError(f"line {line}: {NAME_RULE}")
        if name in KeyEntry.model_fields:  # or `requests: 8` would make "8" a valid key
            raise ConfigError(f"line {line}: `{name}` belongs under a name; indent it")
        try:
            entry = KeyEntry.model_validate(fields if isinstance(fields, dict) else {"key": fields})
        except ValidationError as error:
            raise ConfigError(f"the entry at line {line}: {_explain(error)}") from None
        limits = KeyLimits(**entry.model_dump(exclude={"key"}))
        for value in entry.key:
            key = ClientKey(name, digest(value), limits)
            if keys.setdefault(key.digest, key) != key:
                raise ConfigError(f"the entry at line {line}: an earlier name has the same key")
    return keys


def digest(value: str) -> bytes:
    return hashlib.sha256(value.encode(errors="surrogateescape")).digest()


def _name_for(value: str) -> str:
    """A name that is the same on every gateway. The hash is slow, to hinder guessing from logs."""
    return f"env-{hashlib.pbkdf2_hmac('sha256', digest(value), b'omni-ray', 20_000).hex()[:12]}"


class _TextLoader(yaml.BaseLoader):
    """Reads scalars as text, so that a key of digits keeps them all. It refuses a repeated name."""

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return "" if node.style is None and text in YAML_NULLS else text  # `null` is no password

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for name, _ in node.value:
            if name.value in seen:
                raise ConfigError(f"line {name.start_mark.line + 1} repeats an earlier name")
            seen.add(name.value)
        return mapping


def _entries(content: bytes) -> list[tuple[int, str, Any]]:
    """Each entry's line number, name and fields."""
    try:
        loader = _TextLoader(content)
        root = loader.get_single_node()
        if root is None:  # as it also is for a moment while an editor saves it
            raise ConfigError("the file is empty; to have no keys, write `{}`")
        if not isinstance(root, yaml.MappingNode):
            raise ConfigError("write each key as `NAME: KEY`, with a space after the colon")
        entries = loader.construct_mapping(root, deep=True)
    except yaml.MarkedYAMLError as error:
        marks = {mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark}
        lines = " or ".join(map(str, sorted(marks)))
        raise ConfigError(f"line {lines} is not valid YAML; check its spaces and quotes") from None
    except yaml.YAMLError:
        raise ConfigError("the file is not text in UTF-8") from None
    starts = (name.start_mark.line + 1 for name, _ in root.value)
    return [(line, str(name), entries[name]) for line, name in zip(starts, entries, strict=False)]


def _explain(error: ValidationError) -> str:
    fault = error.errors()[0]
    if fault["type"] == "extra_forbidden":
        return f"it has an unknown field (known: {', '.join(KeyEntry.model_fields)})"
    if fault["loc"][0] == "key":
        return "it needs a `key` of ASCII characters without spaces, or a list of them"
    return f"{fault['loc'][0]}: {fault['msg']}"
