"""The voice store: uploaded voices, in a folder or at an fsspec URL.

A voice is one zip file, so that it is there whole or not at all. It holds `voice.json`, and the
clip as it was uploaded.
"""

import errno
import io
import json
import logging
import os
import re
import unicodedata
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem
from pydantic import BaseModel

from omni_ray import errors
from omni_ray.local_only import real_home, users_path

logger = logging.getLogger(__name__)
VERSION = 1
SUFFIX = ".voice"
LONGEST_NAME = 64
SIGNS = " _.-"
NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK)


class StoredVoice(BaseModel):
    """A voice's metadata, as in `voice.json`."""

    name: str
    consent: str
    created_at: int
    ref_text: str = ""
    speaker_description: str = ""
    file_size: int


class _UnreadableVoice(errors.StoreFailed):
    status = 500


class VoiceStore:
    """Voices by name, in any case. Replicas may share a store. Every method blocks."""

    def __init__(self, place: str | None = None) -> None:
        data = os.environ.get("XDG_DATA_HOME") or real_home() / ".local/share"
        place = place or os.environ.get("OMNI_RAY_VOICE_STORE") or f"{data}/omni-ray/voices"
        self._files: Any
        if "://" not in place:
            self._files, self._root = LocalFileSystem(), str(users_path(place).absolute())
        else:
            try:
                self._files, self._root = fsspec.core.url_to_fs(place)
            except Exception as error:  # each protocol has errors of its own
                # The URL may hold a password, and other messages may quote it.
                why = error if isinstance(error, ImportError | ValueError) else type(error).__name__
                problem = re.sub(r"://\S+", "://", str(why))
                raise errors.ConfigError(f"args.voice_store cannot be opened: {problem}") from None
        self._local = isinstance(self._files, LocalFileSystem)
        if self._local and Path(self._root).is_file():
            raise errors.ConfigError(f"args.voice_store: '{place}' is a file, and must be a folder")

    def add(self, voice: StoredVoice, clip: bytes) -> None:
        """Store a new voice atomically. Raises `VoiceExists` if the name is taken."""
        path, data = self._path(check_name(voice.name)), io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr("voice.json", json.dumps({"version": VERSION, **voice.model_dump()}))
            archive.writestr("clip", clip)
        draft = f"{self._root}/.{uuid.uuid4().hex}.part"
        with self._access():
            if not self._files.exists(self._root):
                self._files.makedirs(self._root, exist_ok=True)
            publish = self._link if self._local else self._move
            try:
                publish(data.getvalue(), draft, path)
            except FileExistsError:
                problem = f"there is already a voice '{voice.name}'; delete it first"
                raise errors.VoiceExists(problem, "name") from None
            finally:
                with suppress(OSError):
                    self._files.rm_file(draft)

    def get(self, name: str) -> tuple[StoredVoice, bytes] | None:
        if _is_name(name):
            with self._access(), suppress(FileNotFoundError):
                return self._read(self._path(name), with_clip=True)
        return None

    def remove(self, name: str) -> None:
        with self._access():
            if not (_is_name(name) and self._files.exists(path := self._path(name))):
                raise errors.UnknownVoice(f"there is no stored voice '{name[:100]}'", "name")
            with suppress(FileNotFoundError):
                self._files.rm_file(path)

    def count(self) -> int:
        with self._access():
            return len(self._paths())

    def voices(self) -> list[StoredVoice]:
        """Every voice's metadata. A damaged file is logged and skipped."""
        found = []
        with self._access():
            for path in self._paths():
                try:
                    found.append(self._read(path, with_clip=False)[0])
                except FileNotFoundError:
                    continue
                except _UnreadableVoice as error:
                    logger.warning("%s", error.message)
        return found

    def _paths(self) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(p for p in self._files.ls(self._root, detail=False) if p.endswith(SUFFIX))
        return []

    def _path(self, name: str) -> str:
        return f"{self._root}/{unicodedata.normalize('NFC', name).lower()}{SUFFIX}"

    def _read(self, path: str, with_clip: bool) -> tuple[StoredVoice, bytes]:
        filename = path.rpartition("/")[2]
        where = f"the stored voice {filename}"
        with self._files.open(path, "rb", cache_type="none") as file:
            try:
                archive = zipfile.ZipFile(file)
                fields = json.loads(archive.read("voice.json"))
                if fields["version"] != VERSION:
                    problem = f"{where} has format {fields['version']}; upgrade omni-ray"
                    raise _UnreadableVoice(problem)
                expected = self._path(fields["name"]).removeprefix(self._root)
                if not path.endswith(expected):  # the file was renamed
                    fields["name"] = filename.removesuffix(SUFFIX)
                return StoredVoice(**fields), archive.read("clip") if with_clip else b""
            except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError):
                problem = f"{where} is damaged; delete it and upload it again"
                raise _UnreadableVoice(problem) from None

    def _link(self, data: bytes, draft: str, path: str) -> None:
        """Publish by a hard link, so that of two writers of one name exactly one wins."""
        with Path(draft).open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, path)
        except OSError as error:
            if error.errno not in NO_LINKS:
                raise
            self._move(data, draft, path)

    def _move(self, data: bytes, draft: str, path: str) -> None:
        self._files.pipe_file(draft, data)
        if self._files.exists(path):
            raise FileExistsError
        self._files.mv(draft, path)

    @contextmanager
    def _access(self) -> Iterator[None]:
        """Read the file system afresh, and turn its errors into `StoreFailed`."""
        try:
            self._files.invalidate_cache()  # another replica may have written
            yield
        except errors.OmniError:
            raise
        except Exception as error:  # each protocol has errors of its own
            why = os.strerror(number) if (number := getattr(error, "errno", None)) else ""
            problem = f"the voice store failed: {why or type(error).__name__}"
            raise errors.StoreFailed(problem) from error


def check_name(name: str) -> str:
    if not _is_name(name):
        allowed = f"up to {LONGEST_NAME} letters, digits, spaces and `_.-`"
        problem = f"a name is {allowed}, and begins with a letter or digit"
        raise errors.InvalidRequest(problem, "name")
    return name


def _is_name(name: str) -> bool:
    """A valid name has no separator, wildcard or leading dot, so its file is in the store."""
    plain = all(unicodedata.category(char)[0] in "LMN" or char in SIGNS for char in name)
    fits = plain and len(name) <= LONGEST_NAME and len(name.lower().encode()) <= 240
    return fits and name[:1].isalnum() and name == name.strip()
