"""The voice store: uploaded voices, in a folder or at an fsspec URL.

Shared voices are at the top, and each key's private ones in `private/KEY/`. A release from before
private voices reads only the top, so it never serves one.
"""

import hashlib
import logging
import os
import posixpath
import re
import threading
import unicodedata
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import fsspec
from cachetools import LRUCache
from fsspec.implementations.local import LocalFileSystem

from omni_ray import errors
from omni_ray.local_only import real_home, users_path
from omni_ray.voices import archive
from omni_ray.voices.archive import VERSION, StoredVoice
from omni_ray.voices.consents import ConsentStore
from omni_ray.voices.files import NO_LINKS, FileInfo, Files, LocalFiles

__all__ = ["NO_LINKS", "VERSION", "StoredVoice", "VoiceStore", "check_name"]

logger = logging.getLogger(__name__)
SUFFIX = ".voice"
LONGEST_NAME = 64
SIGNS = " _.-"
# Key names that are safe as a folder's name, even on a file system that ignores case.
PLAIN_OWNER = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
HEAD_BYTES = 16 * 1024  # holds all but the longest metadata
METADATA_KEPT = 20_000
READERS = 16  # threads that read a listing's metadata


class VoiceStore:
    """Voices by name, in any case. Replicas may share a store. Every method blocks.

    A method acts on the shared voices, or with `owner` on the private voices of the key of that
    name. `timeout` is the deadline in seconds for a request to S3.
    """

    def __init__(self, place: str | None = None, timeout: float = 10) -> None:
        data = os.environ.get("XDG_DATA_HOME") or real_home() / ".local/share"
        place = place or os.environ.get("OMNI_RAY_VOICE_STORE") or f"{data}/omni-ray/voices"
        self.timeout = timeout
        self._files, self._root = _open(place, timeout)
        self._metadata = LRUCache[FileInfo, StoredVoice | None](METADATA_KEPT)  # None if damaged
        self._metadata_lock = threading.Lock()
        self._readers = ThreadPoolExecutor(READERS, thread_name_prefix="voice-reader")
        self.consents = ConsentStore(self._files, self._folder, self._access, self._readers)

    def add(self, voice: StoredVoice, clip: bytes, owner: str | None = None) -> None:
        """Store a new voice atomically. Raises `VoiceExists` if the name is taken."""
        path = self._path(check_name(voice.name), owner)
        with self._access():
            try:
                self._files.create(path, archive.pack(voice, clip))
            except FileExistsError:
                problem = f"there is already a voice '{voice.name}'; delete it first"
                raise errors.VoiceExists(problem, "name") from None

    def get(self, name: str, owner: str | None = None) -> tuple[StoredVoice, bytes] | None:
        if is_name(name):
            with self._access(), suppress(FileNotFoundError):
                return self._read(self._path(name, owner))
        return None

    def remove(self, name: str, owner: str | None = None) -> None:
        with self._access():
            if not (is_name(name) and self._files.exists(path := self._path(name, owner))):
                raise errors.UnknownVoice(f"there is no stored voice '{name[:100]}'", "name")
            self._files.delete(path)

    def count(self, owner: str | None = None) -> int:
        with self._access():
            return len(self._listing(owner))

    def voices(self, owner: str | None = None) -> list[StoredVoice]:
        """Every voice's metadata. A damaged file is logged and skipped.

        Only files that are new or changed since the last call are read.
        """
        with self._access():
            files = self._listing(owner)
            with self._metadata_lock:
                found = {file: self._metadata[file] for file in files if file in self._metadata}
            unread = [file for file in files if file not in found]
            found.update(zip(unread, self._readers.map(self._describe, unread), strict=True))
        return [voice.model_copy() for file in files if (voice := found[file])]

    def _listing(self, owner: str | None) -> list[FileInfo]:
        files = self._files.listing(self._folder(owner))
        return sorted((f for f in files if f.path.endswith(SUFFIX)), key=lambda f: f.path)

    def _folder(self, owner: str | None) -> str:
        if owner is None:
            return self._root
        if not PLAIN_OWNER.fullmatch(owner):
            owner = "_" + hashlib.sha256(owner.encode(errors="surrogatepass")).hexdigest()
        return f"{self._root}/private/{owner}"

    def _path(self, name: str, owner: str | None) -> str:
        return f"{self._folder(owner)}/{_filename(name)}"

    def _read(self, path: str) -> tuple[StoredVoice, bytes]:
        voice, clip = archive.unpack(self._files.read(path), posixpath.basename(path))
        return _named_for(path, voice), clip

    def _describe(self, file: FileInfo) -> StoredVoice | None:
        """Read and cache a listed file's metadata. None if it is damaged or gone."""
        with self._metadata_lock:
            if file in self._metadata:  # another listing read it while this one queued
                return self._metadata[file]
        try:
            head = self._files.read(file.path, min(file.size, HEAD_BYTES) or None)
            voice = archive.peek(head, file.size)
            voice = _named_for(file.path, voice) if voice else self._read(file.path)[0]
        except FileNotFoundError:
            return None
        except archive.UnreadableVoice as error:
            folder = posixpath.dirname(file.path).removeprefix(self._root)
            logger.warning("in %s of the voice store, %s", folder or "/", error.message)
            voice = None
        with self._metadata_lock:
            self._metadata[file] = voice
        return voice

    @contextmanager
    def _access(self) -> Iterator[None]:
        """Turn the file system's errors into `StoreFailed`."""
        try:
            yield
        except errors.OmniError:
            raise
        except TimeoutError as error:
            raise too_slow(self.timeout) from error
        except Exception as error:  # each protocol has errors of its own
            why = os.strerror(number) if (number := getattr(error, "errno", None)) else ""
            problem = f"the voice store failed: {why or type(error).__name__}"
            raise errors.StoreFailed(problem) from error


def too_slow(seconds: float) -> errors.StoreFailed:
    problem = f"the voice store did not answer within {seconds:g} s (limits.store_seconds)"
    return errors.StoreFailed(problem)


def check_name(name: str) -> str:
    if not is_name(name):
        allowed = f"up to {LONGEST_NAME} letters, digits, spaces and `_.-`"
        problem = f"a name is {allowed}, and begins with a letter or digit"
        raise errors.InvalidRequest(problem, "name")
    return name


def is_name(name: str) -> bool:
    """A valid name has no separator, wildcard or leading dot, so its file is in the store."""
    plain = all(unicodedata.category(char)[0] in "LMN" or char in SIGNS for char in name)
    fits = plain and len(name) <= LONGEST_NAME and len(name.lower().encode()) <= 240
    return fits and name[:1].isalnum() and name == name.strip()


def folded(name: str) -> str:
    """The spelling by which names are compared."""
    return unicodedata.normalize("NFC", name).lower()


def _filename(name: str) -> str:
    return folded(name) + SUFFIX


def _named_for(path: str, voice: StoredVoice) -> StoredVoice:
    """The voice, under its file's name if the file was renamed."""
    if (filename := posixpath.basename(path)) == _filename(voice.name):
        return voice
    return voice.model_copy(update={"name": filename.removesuffix(SUFFIX)})


def _open(place: str, timeout: float) -> tuple[Files, str]:
    """The files at a folder or URL, and the path of the store among them."""
    protocol, is_url, _ = place.partition("://")
    try:
        if not is_url:
            fs, root = LocalFileSystem(), str(users_path(place).absolute())
        elif protocol in ("s3", "s3a"):
            return _open_s3(place, timeout)
        else:
            fs, root = fsspec.core.url_to_fs(place)
    except errors.ConfigError:
        raise
    except Exception as error:  # each protocol has errors of its own
        # The URL may hold a password, and other messages may quote it.
        why = error if isinstance(error, ImportError | ValueError) else type(error).__name__
        problem = re.sub(r"://\S+", "://", str(why))
        raise errors.ConfigError(f"args.voice_store cannot be opened: {problem}") from None
    if not isinstance(fs, LocalFileSystem):
        return Files(fs), root
    if Path(root).is_file():
        raise errors.ConfigError(f"args.voice_store: '{place}' is a file, and must be a folder")
    return LocalFiles(fs), root


def _open_s3(url: str, timeout: float) -> tuple[Files, str]:
    try:
        import aiobotocore  # noqa: F401  (s3fs 0.4, which pip may pick, does not use it)
        from s3fs import S3FileSystem

        from omni_ray.voices.s3 import S3Files
    except ImportError:
        problem = "args.voice_store is on S3, which needs the `s3` extra: install omni-ray[s3]"
        raise errors.ConfigError(problem) from None
    root = url.partition("://")[2].strip("/")
    if not re.fullmatch(r"[\w.-]+|arn:.+", root.partition("/")[0]):
        raise errors.ConfigError("args.voice_store must have the form s3://BUCKET/FOLDER")
    return S3Files(S3FileSystem(skip_instance_cache=True), timeout), root
