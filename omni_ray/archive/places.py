"""A batch's input or output: a path on this machine, or an fsspec URL."""

import posixpath
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import fsspec
from fsspec.implementations.local import LocalFileSystem

from omni_ray.archive.files import pieces, save
from omni_ray.archive.listing import FileKind, FileListing, InputFile, is_hidden, list_paths
from omni_ray.errors import OmniError
from omni_ray.local_only import users_path

VERSION_KEYS = ("ETag", "etag", "mtime", "last_modified")  # each file system has its own


@dataclass(frozen=True)
class Place:
    """A file or folder. It is pickled to the workers, whose own environment has the credentials."""

    fs: Any
    path: str

    @classmethod
    def of(cls, given: str) -> Self:
        if "://" not in given:
            return cls(LocalFileSystem(), str(users_path(given).absolute()))
        with _explained(f"open a {given.partition('://')[0]} URL"):
            fs, path = fsspec.core.url_to_fs(given)
        return cls(fs, path.rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return self.at(posixpath.join(self.path, name))

    def at(self, path: str) -> Self:
        """Another path on the same file system."""
        return replace(self, path=path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    def is_file(self) -> bool:
        with _explained(f"look for {self.path}"):
            return bool(self.fs.isfile(self.path))

    @property
    def url(self) -> str:
        return (
            self.path if self.is_local else _without_passwords(self.fs.unstrip_protocol(self.path))
        )

    def files(self) -> dict[str, Mapping[str, Any]]:
        """fsspec's details of every file at or below it, by its path."""
        with _explained(f"list {self.path}"):
            self.fs.invalidate_cache()
            found = self.fs.find(self.path, detail=True)
        # An object store's console marks a folder with an empty object.
        return {path: details for path, details in found.items() if not path.endswith("/")}

    def listing(self, kind: FileKind) -> FileListing:
        if self.is_local:
            if not Path(self.path).exists():
                raise OmniError(f"there is no file or folder '{self.path}'")
            return list_paths([Path(self.path)], kind)
        listing = FileListing(kind)
        for path, details in self.files().items():
            size = details.get("size") or 0
            modified = next((str(details[key]) for key in VERSION_KEYS if details.get(key)), "")
            name = path.removeprefix(self.path).lstrip("/")
            if not name:
                listing.files.append(InputFile(path, self.name, size, modified))
            elif not any(map(is_hidden, name.split("/"))) and listing.takes(name):
                listing.files.append(InputFile(path, name, size, modified))
        listing.sort()
        return listing

    def copy_to(self, file: IO[bytes]) -> None:
        with _explained(f"read {self.path}"), self.fs.open(self.path, "rb") as source:
            shutil.copyfileobj(source, file, 2**22)
        file.seek(0)

    def write(self, file: IO[bytes]) -> None:
        """Replace it with the file's content, whole or not at all."""
        with _explained(f"write {self.path}"):
            if self.is_local:
                Path(self.path).parent.mkdir(parents=True, exist_ok=True)
                save(Path(self.path), file)
                return
            # Not a `with`, whose exit would commit a part of the file after an error.
            target = self.fs.open(self.path, "wb", autocommit=False)
            for data in pieces(file):
                target.write(data)
            target.close()
            target.commit()

    def remove(self) -> None:
        """Remove a file, or an empty folder."""
        with _explained(f"remove {self.path}"):
            if self.fs.isfile(self.path):
                self.fs.rm_file(self.path)
            elif self.is_local and Path(self.path).is_dir() and not any(Path(self.path).iterdir()):
                Path(self.path).rmdir()


@contextmanager
def _explained(doing: str) -> Iterator[None]:
    try:
        yield
    except OmniError:
        raise
    except Exception as error:  # each protocol has errors of its own
        why = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        if isinstance(error, FileExistsError):
            why = f"{error.filename} is a file"
        raise OmniError(_without_passwords(f"cannot {doing}: {why}")) from None


def _without_passwords(text: str) -> str:
    return re.sub(r"://[^/\s@]*@", "://", text)
