"""A model's files, in a folder or on the hub. Each is downloaded when first asked for."""

import json
import logging
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hub
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, RepositoryNotFoundError
from safetensors import safe_open
from tqdm import tqdm

from omni_ray.errors import ConfigError
from omni_ray.local_only import users_path

logger = logging.getLogger(__name__)
HUB_ERRORS = (OSError, httpx2.HTTPError, EntryNotFoundError)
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


@dataclass(frozen=True)
class Checkpoint:
    name: str
    files: frozenset[str]
    folder: Path | None = None
    revision: str | None = None

    @classmethod
    def locate(cls, name: str, revision: str | None = None) -> "Checkpoint":
        folder = users_path(name)
        if folder.is_dir():
            return cls(name, _files_in(folder), folder=folder.resolve())
        if folder.exists() or name.startswith(("/", ".", "~")):
            raise ConfigError(f"'{name}' is not a folder{gguf_hint([name])}")
        return cls(name, _files_on_hub(name, revision), revision=revision)

    def path(self, file: str) -> Path:
        if file not in self.files:
            raise ConfigError(f"'{self.name}' has no {file}")
        if self.folder:
            return self.folder / file
        cached = hub.try_to_load_from_cache(self.name, file, revision=self.revision)
        if isinstance(cached, str):
            return Path(cached)
        logger.info("Downloading %s from %s", file, self.name)
        bar = None if sys.stderr.isatty() else _LoggedProgress
        try:
            return Path(
                hub.hf_hub_download(self.name, file, revision=self.revision, tqdm_class=bar)
            )
        except HUB_ERRORS as error:
            raise ConfigError(f"cannot download {file} of '{self.name}': {_brief(error)}") from None

    def gather(self, files: Iterable[str]) -> Path:
        """The folder that holds those of these top-level files that exist, and config.json."""
        wanted = ["config.json", *(file for file in files if file in self.files)]
        # A download can move the cache on to a newer commit, and leave earlier files behind.
        for _ in range(2):
            folders = [self.path(file).parent for file in wanted]
            if len(set(folders)) == 1:
                return folders[0]
        raise ConfigError(f"'{self.name}' keeps changing on the hub; pin its `revision`")

    def json(self, file: str) -> dict[str, Any]:
        try:
            content = json.loads(self.path(file).read_bytes())
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot read {file} of '{self.name}': {error}") from None
        if not isinstance(content, dict):
            raise ConfigError(f"{file} of '{self.name}' is not a JSON object")
        return content

    def optional_json(self, file: str) -> dict[str, Any]:
        return self.json(file) if file in self.files else {}

    def safetensors(self) -> list[str]:
        if "model.safetensors" in self.files:
            return ["model.safetensors"]
        if SHARD_INDEX in self.files:
            return sorted(set(self.json(SHARD_INDEX)["weight_map"].values()))
        problem = "has no model.safetensors, whole or in shards"
        raise ConfigError(f"'{self.name}' {problem}{gguf_hint(self.files)}")

    def open_tensors(self, file: str, framework: str) -> Any:
        """Open one of its safetensors files."""
        return safe_open(self.path(file), framework)


def gguf_hint(names: Iterable[str]) -> str:
    """The end of an error message, if one of these names is a GGUF file's or `repo-GGUF:tag`."""
    if not any(name.lower().partition(":")[0].endswith("gguf") for name in names):
        return ""
    return "; GGUF is llama.cpp's format, so use the safetensors model that it was made from"


class _LoggedProgress(tqdm):  # type: ignore[misc]
    """Progress as log lines: Ray forwards no line that has not ended."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self._logged = time.monotonic()
        options.pop("name", None)
        super().__init__(*args, **{**options, "disable": False, "leave": False})

    def display(self, *args: Any, **options: Any) -> None:
        if self.total and time.monotonic() - self._logged > 2:
            self._logged = time.monotonic()
            logger.info("%s: %.0f of %.0f MB", self.desc, self.n / 1e6, self.total / 1e6)


def _files_in(folder: Path) -> frozenset[str]:
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return frozenset(path.as_posix() for path in found if not path.parts[0].startswith("."))


def _files_on_hub(name: str, revision: str | None) -> frozenset[str]:
    try:
        info = hub.model_info(name, revision=revision, timeout=20)
        return frozenset(file.rfilename for file in info.siblings or ())
    except HFValidationError:
        raise ConfigError(f"'{name}' is neither a folder nor a hub id{gguf_hint([name])}") from None
    except HUB_ERRORS as error:
        if cached := _cached_snapshot(name, revision):
            return _files_in(cached)
        reason = _brief(error)
        if isinstance(error, RepositoryNotFoundError):
            reason = "it has no such model, or the model needs HF_TOKEN"
        raise ConfigError(
            f"'{name}' is not a folder, and the hub did not give it: {reason}"
        ) from None


def _cached_snapshot(name: str, revision: str | None) -> Path | None:
    repo = Path(hub.constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
    ref = repo / "refs" / (revision or "main")
    snapshot = repo / "snapshots" / (ref.read_text().strip() if ref.is_file() else ref.name)
    return snapshot if snapshot.is_dir() else None


def _brief(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].removesuffix(": None.")
