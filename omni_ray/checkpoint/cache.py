"""One model's folder in the hub's cache, and what we record there about its commits and files."""

import hashlib
import json
import logging
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from huggingface_hub import constants
from huggingface_hub.file_download import REGEX_COMMIT_HASH, repo_folder_name

from omni_ray.checkpoint.hub import Listing
from omni_ray.local_only import cache_folder

logger = logging.getLogger(__name__)
HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
LOCK_SECONDS = 600  # how long to wait for another process that hashes the same file
CLOCK_TICK = 0.02  # two writes this close together may leave a file with the same times
LOGGED_BYTES = 10**8  # a file that takes long enough to hash for a line in the log

Stamp = tuple[int, ...]
_verdicts: dict[tuple[str, Stamp], bool] = {}  # this process's, by hash and stamp


class RepoCache:
    """`refs`, `snapshots` and `blobs` are huggingface_hub's. Our records are beside them.

    So a volume or an image that holds the files holds the records too. If that folder is
    read-only, they go to OMNI_RAY_CACHE. Any record may be lost or deleted.
    """

    def __init__(self, name: str) -> None:
        repo = repo_folder_name(repo_id=name, repo_type="model")
        self.folder = Path(constants.HF_HUB_CACHE).expanduser().resolve() / repo
        self._record_folders = self.folder / ".omni-ray", cache_folder() / "hub" / repo

    @property
    def is_read_only(self) -> bool:
        return self.folder.is_dir() and not os.access(self.folder, os.W_OK)

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def commit(self, revision: str) -> str | None:
        """The commit that a revision stands for here, if any of its files are cached."""
        if not is_commit(commit := revision):
            with suppress(OSError, ValueError):
                commit = (self.folder / "refs" / revision).read_text().strip()
        return commit if is_commit(commit) and self.snapshot(commit).is_dir() else None

    def set_commit(self, revision: str, commit: str) -> None:
        """huggingface_hub writes no ref for a file that is downloaded by its commit."""
        if revision != commit and self.commit(revision) != commit:
            with suppress(OSError):
                _write_atomically(self.folder / "refs" / revision, commit)

    def listing(self, commit: str) -> Listing | None:
        """All of a commit's files, downloaded or not, if the hub has ever listed them here."""
        for files in self._records(f"files/{commit}"):
            if isinstance(files, list):
                return Listing(commit, frozenset(map(str, files)))
        return None

    def set_listing(self, listing: Listing) -> None:
        self._set_record(f"files/{listing.commit}", sorted(listing.files))

    def file_hash(self, commit: str, file: str) -> str | None:
        """The hub's hash of a file. It names the blob, in a cache that has kept its links."""
        with suppress(OSError):
            # One link only: the blob may itself link to a store that names files otherwise.
            return (self.snapshot(commit) / file).readlink().name
        return next(map(str, self._records(f"hashes/{commit}/{file}")), None)

    def set_file_hash(self, commit: str, file: str, digest: str) -> None:
        self._set_record(f"hashes/{commit}/{file}", digest)

    def is_intact(self, path: Path, digest: str, rehash: bool = False) -> bool:
        """Whether a file has this hash. One process reads it, once for each change of the file."""
        if not HASH.fullmatch(digest):  # a mirror's ETag may be anything
            return True
        key = digest, file_stamp(path)
        if rehash or key not in _verdicts:
            verdict = None if rehash else self._verdict(path, digest)
            _verdicts[key] = self._hash(path, digest, rehash) if verdict is None else verdict
        return _verdicts[key]

    def _verdict(self, path: Path, digest: str) -> bool | None:
        stamp = list(file_stamp(path))
        for record in self._records(f"checks/{digest}"):
            if record in ([stamp, True], [stamp, False]):
                return bool(record[1])
        return None

    def _hash(self, path: Path, digest: str, rehash: bool) -> bool:
        with self._lock(digest):
            if not rehash and (verdict := self._verdict(path, digest)) is not None:
                return verdict  # from the process that held the lock
            if abs(time.time() - path.stat().st_ctime) < CLOCK_TICK:
                time.sleep(CLOCK_TICK)
            stamp = file_stamp(path)
            if path.stat().st_size > LOGGED_BYTES:
                logger.info("Checking the hash of %s", path)
            verdict = _has_hash(path, digest)
            self._set_record(f"checks/{digest}", [list(stamp), verdict])
            return verdict

    @contextmanager
    def _lock(self, digest: str) -> Iterator[None]:
        """It only saves work, so a process that cannot have it goes on without."""
        with ExitStack() as stack:
            for folder in self._record_folders:
                lock = FileLock(folder / "locks" / digest, fallback_to_soft=False)
                with suppress(OSError):
                    stack.enter_context(lock.acquire(timeout=LOCK_SECONDS))
                    break
            yield

    def _records(self, name: str) -> list[Any]:
        found = []
        for folder in self._record_folders:
            with suppress(OSError, ValueError):
                found.append(json.loads((folder / name).read_bytes()))
        return found

    def _set_record(self, name: str, value: object) -> None:
        if value in self._records(name):
            return
        for folder in self._record_folders:
            with suppress(OSError):
                _write_atomically(folder / name, json.dumps(value))
                return


def is_commit(revision: str) -> bool:
    return bool(REGEX_COMMIT_HASH.fullmatch(revision))


def file_stamp(path: Path) -> Stamp:
    """Changes when the file does. `cp -p` keeps a modification time, but not a change time."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def _has_hash(path: Path, digest: str) -> bool:
    """The hub gives a large file's SHA-256, and a small one's id in git. A mirror may differ."""
    git_header = b"blob %d\0" % path.stat().st_size
    is_sha1 = len(digest) == 40
    for header in (git_header, b"") if is_sha1 else (b"", git_header):
        start = (hashlib.sha1 if is_sha1 else hashlib.sha256)(header, usedforsecurity=False)
        with path.open("rb") as file:
            if hashlib.file_digest(file, start.copy).hexdigest() == digest:
                return True
    return False


def _write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_text(text)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
