"""A disk cache for files that are slow to make from a checkpoint, such as ONNX graphs.

An entry is a folder named `KEY-CODE`. It is written under another name and renamed, and is
never changed after that. Any entry may be deleted at any time, even under a running server.
"""

import hashlib
import json
import logging
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

from filelock import BaseFileLock, FileLock
from pydantic import BaseModel

from omni_ray.checkpoint.cache import Stamp, file_stamp
from omni_ray.errors import ConfigError
from omni_ray.local_only import cache_folder

logger = logging.getLogger(__name__)
DEFAULT_GB = 20
LOCK_SECONDS = 600  # how long to wait for another process that writes the same entry
MANIFEST = "manifest.json"
ENTRIES = "[0-9a-f]" * 32 + "-*"  # matches unfinished ones too
UNCACHED = "omni-ray-uncached-"
DAY = 24 * 3600

Write = Callable[[Path], None]


def _source_digest(package: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        with suppress(FileNotFoundError):  # an editor's lock file is a link to nothing
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


# All of the package, as a list of the modules that matter would one day miss one.
# It is read at import, since an upgrade may replace the files under a running process.
CODE = _source_digest(Path(__file__).parents[1])


class _Manifest(BaseModel):
    sources: dict[str, Stamp]
    checksums: dict[str, int]


@contextmanager
def cached_folder(key: object, sources: Iterable[Path], write: Write) -> Iterator[Path]:
    """A folder that `write` has filled, now or at an earlier start. Read it within the block.

    `sources` are the files that `write` opens, and `key` is all else that its result depends on,
    as JSON values. If the cache cannot be written, the folder is a temporary one.
    """
    stamps = {str(path.resolve()): file_stamp(path) for path in sources}
    name = hashlib.sha256(json.dumps([key, stamps], sort_keys=True).encode()).hexdigest()[:32]
    entry = cache_folder() / "graphs" / f"{name}-{CODE}"
    with ExitStack() as stack:
        try:
            _prune(entry)
            stack.enter_context(_lock(entry).acquire(timeout=LOCK_SECONDS))
            if not _is_intact(entry):
                if entry.exists():
                    logger.warning("%s is damaged, so it is built again", entry)
                _write_entry(entry, stamps, write)
                _prune(entry)
            os.utime(entry)  # marks it as recently used
        except OSError as error:
            if not _is_intact(entry):  # a read-only cache may still have it
                logger.warning("Cannot write to the graph cache (set OMNI_RAY_CACHE): %s", error)
                entry = Path(stack.enter_context(_temporary_folder()))
                write(entry)
        yield entry


def cached_json(key: object, sources: Iterable[Path], compute: Callable[[], object]) -> Any:
    """`cached_folder` for one JSON value, such as an answer that needs a slow import."""

    def write(folder: Path) -> None:
        (folder / "value.json").write_text(json.dumps(compute()))

    with cached_folder(key, sources, write) as folder:
        return json.loads((folder / "value.json").read_text())


def _lock(entry: Path) -> BaseFileLock:
    """Entries share 256 lock files, so that none has to be deleted."""
    return FileLock(entry.parent / "locks" / entry.name[:2], fallback_to_soft=False)


def _checksums(folder: Path) -> dict[str, int]:
    return {path.name: _crc32(path) for path in folder.iterdir() if path.name != MANIFEST}


def _crc32(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _manifest(entry: Path) -> _Manifest:
    return _Manifest.model_validate_json((entry / MANIFEST).read_bytes())


def _is_intact(entry: Path) -> bool:
    """Checks every byte, as a damaged weight would load without an error."""
    try:
        return _manifest(entry).checksums == _checksums(entry)
    except (OSError, ValueError):
        return False


def _write_entry(entry: Path, stamps: dict[str, Stamp], write: Write) -> None:
    key = entry.name.partition("-")[0]
    for old in entry.parent.glob(f"{key}-*"):  # damaged, or written by other code
        shutil.rmtree(old, ignore_errors=True)
    with TemporaryDirectory(prefix=f"{key}-", suffix=".tmp", dir=entry.parent) as temporary:
        folder = Path(temporary, "entry")  # unlike its parent, other users may read it
        folder.mkdir()
        write(folder)
        manifest = _Manifest(sources=stamps, checksums=_checksums(folder))
        (folder / MANIFEST).write_text(manifest.model_dump_json())
        folder.rename(entry)


def _prune(wanted: Path) -> None:
    """Delete what can never be used again, then the least recently used beyond the size limit."""
    room, live = _limit_bytes(), []
    for entry in wanted.parent.glob(ENTRIES):
        try:
            sources = _manifest(entry).sources
            if all(file_stamp(Path(path)) == stamp for path, stamp in sources.items()):
                size = sum(path.stat().st_size for path in entry.iterdir())
                live.append((entry == wanted, entry.stat().st_mtime, size, entry))
                continue
        except (OSError, ValueError):
            pass  # it is unfinished, or its checkpoint has gone
        _delete_unless_locked(entry)
    for is_wanted, _, size, entry in sorted(live, reverse=True):
        room -= size
        if room < 0 and not is_wanted:
            _delete_unless_locked(entry)


def _delete_unless_locked(entry: Path) -> None:
    with suppress(OSError), _lock(entry).acquire(blocking=False):
        shutil.rmtree(entry)


def _limit_bytes() -> float:
    text = os.environ.get("OMNI_RAY_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise ConfigError(f"OMNI_RAY_CACHE_GB must be a number of gigabytes, and it is '{text}'")


def _temporary_folder() -> TemporaryDirectory[str]:
    for old in Path(gettempdir()).glob(f"{UNCACHED}*"):  # left by a process that was killed
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > DAY:
                shutil.rmtree(old)
    return TemporaryDirectory(prefix=UNCACHED)
