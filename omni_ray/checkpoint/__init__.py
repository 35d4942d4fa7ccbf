"""A model's files, in a folder or at one commit on the hub.

A file on the hub is downloaded when first asked for, and checked against the hub's hash.
"""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from huggingface_hub import is_offline_mode
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError, safe_open

from omni_ray.checkpoint import hub
from omni_ray.checkpoint.cache import RepoCache, is_commit
from omni_ray.checkpoint.damage import damage_in
from omni_ray.checkpoint.hub import HUB_ERRORS as HUB_ERRORS
from omni_ray.errors import ConfigError
from omni_ray.local_only import users_path

logger = logging.getLogger(__name__)
SHARD_INDEX = "model.safetensors.index.json"
TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
)
SMALL_FILES = (
    *TOKENIZER_FILES,
    SHARD_INDEX,
    "*config.json",
    "normalizer.json",
    "chat_template.json",
    "*.jinja",
)
FOLDER_PREFIXES = ("/", ".", "~")  # with which no hub id starts
DEFAULT_BRANCH = "main"
# How long to retry for a model that is cached, if it is not known to be all there.
UNLISTED_RETRY_SECONDS = 10


@dataclass
class Audit:
    """The cached files that `auditing` has hashed, and those of them that it has replaced."""

    checked: set[Path] = field(default_factory=set)
    repaired: set[Path] = field(default_factory=set)


_audit: ContextVar[Audit | None] = ContextVar("audit", default=None)
_unanswered: set[str] = set()  # models whose hashes this process has asked for in vain


@contextmanager
def auditing() -> Iterator[Audit]:
    """Within this, each cached file that is asked for is hashed anew, and replaced if damaged."""
    token = _audit.set(audit := Audit())
    try:
        yield audit
    finally:
        _audit.reset(token)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    files: frozenset[str]
    folder: Path | None = None
    revision: str | None = None  # on the hub, the commit that `locate` resolved
    branch: str = DEFAULT_BRANCH  # or whatever other revision was asked for
    unlisted: str = ""  # why the hub gave no list, if `files` has only those that are cached

    @classmethod
    def locate(cls, name: str, revision: str | None = None) -> "Checkpoint":
        folder = users_path(name)
        if folder.is_dir():
            return cls(name, _files_in(folder), folder=folder.resolve())
        if folder.exists() or name.startswith(FOLDER_PREFIXES):
            raise ConfigError(f"'{name}' is not a folder{gguf_hint([name])}")
        try:
            listing, unlisted = _resolve(name, revision)
        except HFValidationError:
            problem = f"'{name}' is neither a folder nor a hub id{gguf_hint([name])}"
            raise ConfigError(problem) from None
        return cls(name, listing.files, None, listing.commit, revision or DEFAULT_BRANCH, unlisted)

    def adopt(self, weights: Iterable[str] = ()) -> None:
        """Make this commit the one that a start uses when the hub cannot be asked.

        `locate` does not, so that a look at a newer commit leaves an offline start working.
        Nor does this, while one of the `weights` is cached only for the earlier commit.
        """
        if not self.revision:
            return
        cache = RepoCache(self.name)
        ours = cache.snapshot(self.revision)
        earlier = cache.snapshot(cache.commit(self.branch) or self.revision)
        if all((ours / file).is_file() for file in weights if (earlier / file).is_file()):
            cache.set_commit(self.branch, self.revision)

    def path(self, file: str) -> Path:
        if file not in self.files:
            raise self._lacks(file)
        if self.folder:
            return self.folder / file
        try:
            return self._cached(file)
        except hub.HubFailure as failure:
            raise self._not_downloaded(file, str(failure)) from None
        except OSError as error:
            raise ConfigError(f"cannot read {file} of '{self.name}': {error}") from None

    def gather(self, files: Iterable[str]) -> Path:
        """The folder that holds those of these top-level files that exist, and config.json."""
        for file in files:
            if file in self.files:
                self.path(file)
        return self.path("config.json").parent

    def json(self, file: str) -> dict[str, Any]:
        path = self.path(file)
        try:
            content = json.loads(path.read_bytes())
        except OSError as error:
            raise ConfigError(f"cannot read {file} of '{self.name}': {error}") from None
        except ValueError as error:
            raise self.damaged(file, damage_in(path) or str(error)) from None
        if not isinstance(content, dict):
            raise self.damaged(file, "it is not a JSON object")
        return content

    def optional_json(self, file: str) -> dict[str, Any]:
        return self.json(file) if file in self.files else {}

    def safetensors(self) -> list[str]:
        if "model.safetensors" in self.files:
            return ["model.safetensors"]
        if SHARD_INDEX in self.files:
            if not isinstance(shards := self.json(SHARD_INDEX).get("weight_map"), dict):
                raise self.damaged(SHARD_INDEX, "it has no `weight_map`")
            return sorted(set(shards.values()))
        raise self._lacks("model.safetensors", f", whole or in shards{gguf_hint(self.files)}")

    def small_files(self) -> list[str]:
        """Its configs, tokenizer files and chat templates."""
        paths = map(PurePosixPath, sorted(self.files))
        return [str(path) for path in paths if any(map(path.match, SMALL_FILES))]

    def open_tensors(self, file: str, framework: str) -> Any:
        """Open one of its safetensors files."""
        path = self.path(file)
        try:
            return safe_open(path, framework)
        except SafetensorError as error:
            raise self.damaged(file, damage_in(path) or str(error)) from None

    def damaged(self, file: str, problem: str) -> ConfigError:
        """The error for a file whose content cannot be used."""
        return ConfigError(f"{file} of '{self.name}' is damaged: {problem}; {self.remedy(file)}")

    def remedy(self, file: str) -> str:
        if self.folder:
            return f"replace {self.folder / file} with a good copy"
        return "run `omni-ray download CONFIG`, and if that repairs nothing, set another `revision`"

    def first_damage(self, files: Iterable[str]) -> tuple[str, str] | None:
        """The first of these files whose format is broken, and how. It downloads none."""
        root = self.folder or RepoCache(self.name).snapshot(self.revision or self.branch)
        for file in files:
            if (root / file).is_file() and (problem := damage_in(root / file)):
                return file, problem
        return None

    def _lacks(self, file: str, detail: str = "") -> ConfigError:
        if self.unlisted:
            return self._not_downloaded(file, self.unlisted)
        return ConfigError(f"'{self.name}' has no {file}{detail}")

    def _not_downloaded(self, file: str, reason: str) -> ConfigError:
        problem = f"cannot download {file} of '{self.name}' from the hub: {reason}"
        return ConfigError(problem + _offline_remedy())

    def _cached(self, file: str) -> Path:
        cache, commit = RepoCache(self.name), self.revision or self.branch
        if not is_commit(commit):  # it was made without `locate`
            commit = _resolve(self.name, commit)[0].commit
        if not (path := cache.snapshot(commit) / file).is_file():
            path = hub.download(self.name, commit, file)
        audit = _audit.get()
        if audit and path in audit.checked:
            return path
        digest = _known_hash(cache, self.name, commit, file)
        is_intact = cache.is_intact(path, digest, rehash=bool(audit))
        if audit and not is_intact:
            logger.warning("%s of '%s' is damaged", file, self.name)
            hub.download(self.name, commit, file, replace=True)
            if not cache.is_intact(path, digest, rehash=True):
                raise hub.HubFailure("it arrives with the wrong hash; check any proxy or mirror")
            audit.repaired.add(path)
        elif not is_intact:
            raise ConfigError(
                f"{file} of '{self.name}' is damaged: it does not have the hub's hash; "
                f"run `omni-ray download CONFIG`, or delete {path.resolve()} and start again"
            )
        if audit:
            audit.checked.add(path)
            if digest:
                cache.set_file_hash(commit, file, digest)  # a copy of the cache may lose its links
        return path


def gguf_hint(names: Iterable[str]) -> str:
    """The end of an error message, if one of these names is a GGUF file's or `repo-GGUF:tag`."""
    if not any(name.lower().partition(":")[0].endswith("gguf") for name in names):
        return ""
    return "; GGUF is llama.cpp's format, so use the safetensors model that it was made from"


def _files_in(folder: Path) -> frozenset[str]:
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return frozenset(path.as_posix() for path in found if not path.parts[0].startswith("."))


def _resolve(name: str, revision: str | None) -> tuple[hub.Listing, str]:
    """A revision's commit and files, from the hub or else the cache, and `Checkpoint.unlisted`."""
    cache, branch = RepoCache(name), revision or DEFAULT_BRANCH
    cached = cache.commit(branch)
    known = cache.listing(cached) if cached else None
    if known and known.commit == revision:  # a commit never changes
        return known, ""
    retry_for, timeout = hub.retry_seconds(), 20
    if cached and not _audit.get():  # a start does not wait long for what it can do without
        retry_for, timeout = 0 if known else min(retry_for, UNLISTED_RETRY_SECONDS), 5
    try:
        listing = hub.list_files(name, revision, retry_for, timeout)
    except hub.HubFailure as failure:
        if not cached:
            problem = f"'{name}' is not a folder, and the hub did not give it: {failure}"
            raise ConfigError(problem + _offline_remedy()) from None
        reason = str(failure)
    else:
        if not (cached and cached != listing.commit and cache.is_read_only):
            cache.set_listing(listing)
            if not cached:
                cache.set_commit(branch, listing.commit)
            return listing, ""
        reason = "it has a newer commit, and the cache is read-only"
    if not is_offline_mode():
        logger.warning(
            "Using the cached commit %.8s of '%s', not the hub: %s", cached, name, reason
        )
    if known:
        return known, ""
    return hub.Listing(cached, _files_in(cache.snapshot(cached))), reason


def _known_hash(cache: RepoCache, name: str, commit: str, file: str) -> str:
    """The hub's hash of a cached file. It is empty if neither the cache nor the hub can say."""
    if digest := cache.file_hash(commit, file):
        return digest
    if name not in _unanswered:
        with suppress(hub.HubFailure):
            if digest := hub.file_hash(name, commit, file):
                cache.set_file_hash(commit, file, digest)
                return digest
        _unanswered.add(name)
        logger.warning("Cannot check '%s': its cache has no links, and the hub gave no hash", name)
    return ""


def _offline_remedy() -> str:
    return "; run `omni-ray download CONFIG` while online" if is_offline_mode() else ""
