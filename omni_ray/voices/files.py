"""The file operations of the voice store, on a local disk or any fsspec file system."""

import errno
import os
import posixpath
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK)


@dataclass(frozen=True)
class FileInfo:
    """One version of a file, as a listing gives it."""

    path: str
    size: int
    stamp: str  # changes when the file is replaced


class Files:
    """Files on an fsspec file system. Nothing is cached, as another gateway may have written."""

    def __init__(self, fs: Any) -> None:
        self._fs = fs

    def listing(self, folder: str) -> list[FileInfo]:
        """The files directly in a folder, which need not exist."""
        self._fs.invalidate_cache()
        try:
            entries = self._fs.ls(folder, detail=True)
        except FileNotFoundError:
            return []
        return [
            FileInfo(entry["name"], entry["size"] or 0, repr(entry))
            for entry in entries
            if entry["type"] != "directory"
        ]

    def read(self, path: str, limit: int | None = None) -> bytes:
        """A file, or its first `limit` bytes. Raises `FileNotFoundError`."""
        self._fs.invalidate_cache()
        return bytes(self._fs.cat_file(path, end=limit))

    def exists(self, path: str) -> bool:
        self._fs.invalidate_cache()
        return bool(self._fs.exists(path))

    def create(self, path: str, data: bytes) -> None:
        """Write a new file, whole or not at all. Raises `FileExistsError`."""
        folder = posixpath.dirname(path)
        # The async file systems are object stores: they need no folder, and would make a bucket.
        if not (self._fs.async_impl or self.exists(folder)):
            self._fs.makedirs(folder, exist_ok=True)
        with self._draft(path) as draft:
            self._publish(data, draft, path)

    def replace(self, path: str, data: bytes) -> None:
        """Overwrite a file, whole or not at all."""
        with self._draft(path) as draft:
            self._write(draft, data)
            self._fs.mv(draft, path)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(path)

    @contextmanager
    def _draft(self, path: str) -> Iterator[str]:
        """A hidden path beside this one. What is left there is removed."""
        draft = f"{posixpath.dirname(path)}/.{uuid.uuid4().hex}.part"
        try:
            yield draft
        finally:
            with suppress(OSError):
                self._fs.rm_file(draft)

    def _write(self, path: str, data: bytes) -> None:
        self._fs.pipe_file(path, data)

    def _publish(self, data: bytes, draft: str, path: str) -> None:
        self._write(draft, data)
        if self.exists(path):
            raise FileExistsError
        self._fs.mv(draft, path)


class LocalFiles(Files):
    """Files in a local or mounted folder."""

    def _write(self, path: str, data: bytes) -> None:
        with Path(path).open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def _publish(self, data: bytes, draft: str, path: str) -> None:
        """Publish by a hard link, so that of two writers of one name exactly one wins."""
        self._write(draft, data)
        try:
            os.link(draft, path)
        except OSError as error:
            if error.errno not in NO_LINKS:
                raise
            super()._publish(data, draft, path)
